#pragma once

#include <sys/socket.h>

namespace vlmc {

// Whether this is a unicast address of the open internet. An IPv6 address that stands for an IPv4 one is judged as
// that.
bool IsPublicAddress(const sockaddr& address);

}  // namespace vlmc
