#include "runtime/sources/address.h"

#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

namespace vlmc {
namespace {

struct Prefix {
  std::array<uint8_t, 12> bytes;
  int bits;

  bool Holds(const uint8_t* address) const {
    const int whole = bits / 8;
    if (!std::equal(address, address + whole, bytes.begin())) return false;
    return bits % 8 == 0 || (address[whole] ^ bytes[whole]) >> (8 - bits % 8) == 0;
  }
};

// The blocks that IANA's special-purpose registries do not mark globally reachable, and multicast. The protocol
// assignments go whole: their few reachable addresses are anycast services, which a nearby router may answer.
constexpr Prefix kSpecialV4[] = {
    {{0}, 8},              // This network.
    {{10}, 8},             // Private.
    {{100, 64}, 10},       // Carrier-grade NAT.
    {{127}, 8},            // Loopback.
    {{169, 254}, 16},      // Link-local.
    {{172, 16}, 12},       // Private.
    {{192, 0, 0}, 24},     // Protocol assignments.
    {{192, 0, 2}, 24},     // Documentation.
    {{192, 88, 99}, 24},   // 6to4 relays.
    {{192, 168}, 16},      // Private.
    {{198, 18}, 15},       // Benchmarking.
    {{198, 51, 100}, 24},  // Documentation.
    {{203, 0, 113}, 24},   // Documentation.
    {{224}, 4},            // Multicast.
    {{240}, 4},            // Reserved, and broadcast.
    // In no registry: Azure serves each virtual machine its own configuration here.
    {{168, 63, 129, 16}, 32},
};

// Loopback, link-local, unique-local, multicast, local NAT64 and most other special blocks lie outside this one.
constexpr Prefix kGlobalUnicast = {{0x20}, 3};
constexpr Prefix kSpecialV6[] = {
    {{0x20, 0x01}, 23},              // Protocol assignments, with Teredo.
    {{0x20, 0x01, 0x0d, 0xb8}, 32},  // Documentation.
    {{0x3f, 0xff}, 20},              // Documentation.
};

// An IPv4 address follows each of these.
constexpr Prefix kEmbeddings[] = {
    {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}, 96},  // Mapped.
    {{0, 0x64, 0xff, 0x9b}, 96},                       // NAT64.
    {{0x20, 0x02}, 16},                                // 6to4.
};

bool AnyHolds(std::span<const Prefix> prefixes, const uint8_t* address) {
  return std::ranges::any_of(prefixes, [&](const Prefix& prefix) { return prefix.Holds(address); });
}

bool IsPublicV4(const uint8_t* address) { return !AnyHolds(kSpecialV4, address); }

bool IsPublicV6(const uint8_t* address) {
  // ISATAP tunnels, under any prefix, to the IPv4 address that ends an interface id of 0:5efe or 200:5efe.
  const bool isatap = (address[8] & ~3) == 0 && address[9] == 0 && address[10] == 0x5e && address[11] == 0xfe;
  if (isatap && !IsPublicV4(address + 12)) return false;
  for (const Prefix& embedding : kEmbeddings) {
    if (embedding.Holds(address)) return IsPublicV4(address + embedding.bits / 8);
  }
  return kGlobalUnicast.Holds(address) && !AnyHolds(kSpecialV6, address);
}

}  // namespace

bool IsPublicAddress(const sockaddr& address) {
  if (address.sa_family == AF_INET) {
    return IsPublicV4(reinterpret_cast<const uint8_t*>(&reinterpret_cast<const sockaddr_in&>(address).sin_addr));
  }
  return address.sa_family == AF_INET6 && IsPublicV6(reinterpret_cast<const sockaddr_in6&>(address).sin6_addr.s6_addr);
}

}  // namespace vlmc
