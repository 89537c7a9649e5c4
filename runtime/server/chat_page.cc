#include "runtime/server/chat_page.h"

namespace vlmc {
namespace {

// Both files are ASCII.
constexpr char kMarkup[] = {
#embed "chat_page.html"
};
constexpr char kScript[] = {
#embed "chat_page.js"
};

}  // namespace

constinit const PageFile kPageMarkup = {"text/html; charset=utf-8", {kMarkup, sizeof kMarkup}};
constinit const PageFile kPageScript = {"text/javascript; charset=utf-8", {kScript, sizeof kScript}};

}  // namespace vlmc
