#include "support/digest.h"

#include <openssl/evp.h>

#include <initializer_list>
#include <memory>

#include "absl/log/check.h"

namespace vlmc {
namespace {

Digest DigestOfParts(std::initializer_list<Bytes> parts) {
  // Looking the algorithm up takes longer than hashing a page of tokens.
  static const EVP_MD* const kSha256 = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  CHECK(EVP_DigestInit_ex(context.get(), kSha256, nullptr));
  for (const Bytes part : parts) CHECK(EVP_DigestUpdate(context.get(), part.data(), part.size()));
  Digest digest{};
  CHECK(EVP_DigestFinal_ex(context.get(), digest.data(), nullptr));
  return digest;
}

}  // namespace

Digest DigestOf(Bytes bytes) { return DigestOfParts({bytes}); }

Digest Chained(const Digest& earlier, Bytes bytes) { return DigestOfParts({std::as_bytes(std::span(earlier)), bytes}); }

}  // namespace vlmc
