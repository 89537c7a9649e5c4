#include "runtime/server/chat_page.h"

namespace vlmc {
namespace {

// Both files are ASCII.
// NOLINTBEGIN(clang-diagnostic-c23-extensions)
constexpr char kMarkup[] = {
#embed "chat_page.html"
};
constexpr char kScript[] = {
#embed "chat_page.js"
};
// NOLINTEND(clang-diagnostic-c23-extensions)

}  // namespace

constinit const PageFile kPageMarkup = {"text/html; charset=utf-8", {kMarkup, sizeof kMarkup}};
constinit const PageFile kPageScript = {"text/javascript; charset=utf-8", {kScript, sizeof kScript}};

}  // namespace vlmc
