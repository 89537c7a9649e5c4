file(GLOB definitions CONFIGURE_DEPENDS *.td)
set(generated)
macro(generate dialect output backend)
  set(file ${CMAKE_CURRENT_BINARY_DIR}/${dialect}_${output})
  add_custom_command(
    OUTPUT ${file}
    COMMAND mlir-tblgen ${backend} -I ${PROJECT_SOURCE_DIR} -I ${MLIR_INCLUDE_DIRS} --write-if-changed -o ${file}
            ${CMAKE_CURRENT_SOURCE_DIR}/${dialect}_ops.td
    DEPENDS ${definitions})
  list(APPEND generated ${file})
endmacro()

foreach(dialect vlm plan)
  generate(${dialect} dialect.h.inc -gen-dialect-decls)
  generate(${dialect} dialect.cc.inc -gen-dialect-defs)
  generate(${dialect} enums.h.inc -gen-enum-decls)
  generate(${dialect} enums.cc.inc -gen-enum-defs)
  generate(${dialect} types.h.inc -gen-typedef-decls)
  generate(${dialect} types.cc.inc -gen-typedef-defs)
  generate(${dialect} ops.h.inc -gen-op-decls)
  generate(${dialect} ops.cc.inc -gen-op-defs)
endforeach()
generate(vlm attributes.h.inc -gen-attrdef-decls)
generate(vlm attributes.cc.inc -gen-attrdef-defs)

vlmc_library(vlmc_dialects MLIRIR MLIRFuncDialect MLIRSideEffectInterfaces)
target_sources(vlmc_dialects PRIVATE ${generated})

# Writes dialects/vlm_reference.md and dialects/plan_reference.md in the build folder.
set(generated)
generate(vlm reference.md -gen-dialect-doc)
generate(plan reference.md -gen-dialect-doc)
add_custom_target(op-reference DEPENDS ${generated})
