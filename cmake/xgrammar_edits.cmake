# What the build changes in XGrammar. tests/grammar has a case for each.

# It has no limits on time, memory or recursion. Its inner loops call runtime/grammar/work_limits.cc, which may throw.
xgrammar_edit(support/logging.h "namespace xgrammar {" "@ void Spend(std::size_t bytes = 0);")
xgrammar_edit(grammar_impl.h " GetRule(int32_t rule_id) const {" "@ Spend();")
xgrammar_edit(grammar_impl.h " GetRule(int32_t rule_id) {" "@ Spend();")
xgrammar_edit(grammar_impl.h " GetGrammarExpr(int32_t grammar_expr_id) const {" "@ Spend();")
xgrammar_edit(grammar_builder.cc "::AddGrammarExpr(const GrammarExpr& grammar_expr) {"
              "@ Spend(12 + 4 * std::size_t(grammar_expr.data_len));")
xgrammar_edit(fsm.cc " GetEdges(int state) const {" "@ Spend();")
xgrammar_edit(fsm.cc " GetEdges(int state) {" "@ Spend();")
xgrammar_edit(fsm.cc "int AddState() {" "@ Spend(24);")
xgrammar_edit(fsm.cc "void AddEdge(int from, int to, int32_t min, int32_t max) {" "@ Spend(12);")
xgrammar_edit(earley_parser.cc "::Scan(const ParserState& state, const uint8_t ch) {" "@ Spend();")
xgrammar_edit(earley_parser.cc "::IsVisited(const ParserState& state) const {" "@ Spend();")
xgrammar_edit(earley_parser.cc "StateEqualForParsing()(s.second, state_)" "Spend(), @")
xgrammar_edit(earley_parser.cc " : parent_states_map) {" "@ Spend();")
xgrammar_edit(grammar_compiler.cc "if (token.find(" "if (Spend(), token.find(")
xgrammar_edit(grammar_compiler.cc "= grammar_matcher.GetAdaptiveTokenMask(is_root_rule);"
              "@ Spend(MemorySize(cur_adaptive_token_mask_cache));")

# Its cache of whole grammars keeps failures for ever. Ours replaces it, and its cache of rules stays.
xgrammar_edit(grammar_compiler.cc "cache_enabled_(cache_enabled &&" "cache_enabled_(false &&")

# A string of bounded length could hold a raw control character, which is not JSON.
xgrammar_edit(json_schema_converter.cc [[AddCharacterClass({{'"', '"'}, {'\\', '\\'}, {'\r']]
              [[AddCharacterClass({{0, 0x1f}, {'"', '"'}, {'\\', '\\'}, {'\r']])
# So could a string whose pattern it found hard.
xgrammar_edit(json_schema_converter.cc "bool can_use_fsm = !force_cfg_expansion;"
              "if (json_string) return builder_.AddRegex(regex, true); @")
# Through an escape, an additional property could repeat a named one, with a value of another type.
xgrammar_edit(json_schema_converter.cc [[choices.push_back(Sequence({ByteString("\\"), RuleRef(kBasicEscape)]]
              "if (false) @")
# Escaped surrogates must come in pairs, or strict parsers refuse the string.
xgrammar_edit(json_schema_converter.cc "Choice({escaped_character, unicode_escape})" [=[
    Choice({escaped_character, RegexExpression(
        R"(u([0-9a-cefA-CEF][0-9a-fA-F]|[dD][0-7]|[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F])[0-9a-fA-F]{2})",
        false, true)})]=])

# One engine for all regexes. Its automata take constant time a byte, where rules for (a*)* would take more and more.
xgrammar_edit(grammar.cc "auto ebnf_string = RegexToEBNF(regex);" [[
    GrammarBuilder builder;
    return GrammarNormalizer::Apply(builder.Get(builder.AddRule("root", builder.AddRegex(regex, false)))); @]])
# EBNF's Regex() would get around our limit on the nesting of a regex.
xgrammar_edit(grammar_parser.cc [[{"Regex", ]] "// @")
# (ab+)? matched "b".
xgrammar_edit(fsm.cc "::Optional() const {" "@ return Union({*this, FSMWithStartEnd(FSM(1), 0, {0})});")
# (ab+|c){2,} matched "ccb".
xgrammar_edit(fsm_builder.cc "// Handling {n,}" [[
    if (!has_upper_bound) {
      std::vector<FSMWithStartEnd> parts(state.lower_bound, child);
      parts.push_back(child.Star());
      return ResultOk(FSMWithStartEnd::Concat(parts));
    }]])
# A class of characters took in overlong forms and surrogates, which are not UTF-8.
xgrammar_edit(fsm_builder.cc "// Ensure max and min are valid unicode value." [[
    for (auto [last, next] : {std::pair{0x7Fu, 0xC280u}, {0xDFBFu, 0xE0A080u}, {0xED9FBFu, 0xEE8080u},
                              {0xEFBFBFu, 0xF0908080u}}) {
      if (max <= last || min >= next) continue;
      if (min <= last) AddPackedUTF8RangeEdges(fsm, from, to, min, last);
      if (max >= next) AddPackedUTF8RangeEdges(fsm, from, to, next, max);
      return;
    }]])
