#include "runtime/sources/address.h"

#include <arpa/inet.h>

#include <string>

#include "gtest/gtest.h"

namespace vlmc {
namespace {

// Nothing here opens a socket.
bool IsPublic(const std::string& text) {
  sockaddr_in v4 = {.sin_family = AF_INET};
  if (inet_pton(AF_INET, text.c_str(), &v4.sin_addr) == 1) return IsPublicAddress(reinterpret_cast<sockaddr&>(v4));
  sockaddr_in6 v6 = {.sin6_family = AF_INET6};
  EXPECT_EQ(inet_pton(AF_INET6, text.c_str(), &v6.sin6_addr), 1) << text;
  return IsPublicAddress(reinterpret_cast<sockaddr&>(v6));
}

// The two ends of each block, and then their neighbours.
constexpr const char* kSpecialV4[] = {
    "0.0.0.0",     "0.255.255.255",   "10.0.0.0",    "10.255.255.255",  "100.64.0.0",   "100.127.255.255",
    "127.0.0.0",   "127.255.255.255", "169.254.0.0", "169.254.255.255", "172.16.0.0",   "172.31.255.255",
    "192.0.0.0",   "192.0.0.255",     "192.0.2.0",   "192.0.2.255",     "192.88.99.0",  "192.88.99.255",
    "192.168.0.0", "192.168.255.255", "198.18.0.0",  "198.19.255.255",  "198.51.100.0", "198.51.100.255",
    "203.0.113.0", "203.0.113.255",   "224.0.0.0",   "255.255.255.255", "168.63.129.16"};
constexpr const char* kPublicV4[] = {"1.0.0.0",     "9.255.255.255",   "11.0.0.0",        "100.63.255.255",
                                     "100.128.0.0", "126.255.255.255", "128.0.0.0",       "169.253.255.255",
                                     "169.255.0.0", "172.15.255.255",  "172.32.0.0",      "192.0.1.0",
                                     "192.0.3.0",   "192.167.255.255", "192.169.0.0",     "198.17.255.255",
                                     "198.20.0.0",  "203.0.114.0",     "223.255.255.255", "168.63.129.17"};

TEST(AddressTest, JudgesIpv4AloneAndInsideIpv6) {
  for (const std::string prefix : {"", "::ffff:", "64:ff9b::", "2600::5efe:", "2600::200:5efe:"}) {
    for (const char* address : kSpecialV4) EXPECT_FALSE(IsPublic(prefix + address)) << prefix << address;
    for (const char* address : kPublicV4) EXPECT_TRUE(IsPublic(prefix + address)) << prefix << address;
  }
  EXPECT_FALSE(IsPublic("2002:a00:1::1"));
  EXPECT_TRUE(IsPublic("2002:b00:1::1"));
}

TEST(AddressTest, JudgesIpv6) {
  for (const char* address :
       {"::", "::1", "::11.0.0.1", "64:ff9b:1::1", "100::1", "2001::1", "2001:1ff::1", "2001:db8::1", "3fff::1",
        "5f00::1", "fc00::1", "fdff::1", "fe80::1", "fec0::1", "ff02::1"}) {
    EXPECT_FALSE(IsPublic(address)) << address;
  }
  for (const char* address : {"2001:200::1", "2001:db9::1", "2600::1", "2a00::1"})
    EXPECT_TRUE(IsPublic(address)) << address;
}

TEST(AddressTest, RefusesOtherFamilies) { EXPECT_FALSE(IsPublicAddress({.sa_family = AF_UNIX})); }

}  // namespace
}  // namespace vlmc
