# Points the programs in FOLDER at the bundle's libraries.
file(GLOB programs ${FOLDER}/*)
foreach(program IN LISTS programs)
  file(RPATH_SET FILE ${program} NEW_RPATH "$ORIGIN/../lib")
endforeach()
