#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tensorcas/address.h"
#include "tensorcas/buffer.h"

namespace tensorcas::test {

/// What the b3sum program prints for each input. It writes them to files in `scratch`.
std::vector<Address> b3sum(const std::vector<ByteSpan>& inputs,
                           const std::filesystem::path& scratch,
                           const std::string& derive_key_context = "");

}  // namespace tensorcas::test
