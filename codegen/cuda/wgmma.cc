#include "codegen/cuda/wgmma.h"

#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace vlmc {

void DefineWgmma(std::string_view name, const WgmmaForm& form, KernelBuilder& kernel) {
  int next = 0;
  const auto operands = [&](int64_t count) {
    std::vector<std::string> names(count);
    for (std::string& operand : names) operand = absl::StrCat("%", next++);
    return absl::StrJoin(names, ", ");
  };
  std::vector<std::string> outputs(form.width / 2);
  for (size_t index = 0; index < outputs.size(); ++index) outputs[index] = absl::StrFormat("\"+f\"(sums[%d])", index);
  const std::string sums = operands(form.width / 2);
  const std::string a = form.a_in_registers ? "{" + operands(4) + "}" : operands(1);
  const std::string b = operands(1);
  const bool fp8 = form.element == "fp8";
  const std::string types = fp8 ? "k32.f32.e4m3.e4m3" : absl::StrCat("k16.f32.", form.element, ".", form.element);
  const std::string transposes =
      fp8 ? "" : absl::StrCat(form.a_in_registers ? ", " : ", 0, ", form.b_transposed ? 1 : 0);
  const std::string definition = absl::StrFormat(
      R"(struct %1$s {
  using Element = %2$s;
  static constexpr bool kTakesRegisters = %10$v;
  static void Multiply(float (&sums)[%3$d], %4$s, SharedOperand b, bool accumulate) {
    asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, %5$s, 0;\n"
                 "wgmma.mma_async.sync.aligned.m64n%6$d%14$s {%7$s}, %8$s, %9$s, add, 1, 1%11$s;\n}"
                 : %12$s
                 : %13$s, "l"(b.descriptor), "r"(int{accumulate}));
  }
};

)",
      name, form.element, outputs.size(), form.a_in_registers ? "const u32 (&a)[4]" : "SharedOperand a", operands(1),
      form.width, sums, a, b, form.a_in_registers, transposes, absl::StrJoin(outputs, ", "),
      form.a_in_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a.descriptor))", types);
  kernel.Define(name, definition);
}

}  // namespace vlmc
