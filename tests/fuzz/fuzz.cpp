#include "fuzz/fuzz.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "torchlap/core/error.hpp"

namespace torchlap::fuzz {
namespace {

constexpr std::array kEdgeValues{"0",
                                 "1",
                                 "-1",
                                 "0.5",
                                 "65536",
                                 "1073741824",
                                 "2147483648",
                                 "4294967296",
                                 "9223372036854775807",
                                 "-9223372036854775808",
                                 "18446744073709551615",
                                 "1e308",
                                 "1e-320",
                                 "1e999",
                                 "nan",
                                 "null",
                                 "true",
                                 "[]",
                                 "{}",
                                 "\"\"",
                                 R"("\u0000")",
                                 R"("\ud800")"};

/// Replaces the first run of `signs` from `at` on.
void replace_run(std::string& bytes, std::size_t at, std::string_view signs, const char* with) {
  if (const std::size_t first = bytes.find_first_of(signs, at); first != std::string::npos) {
    bytes.replace(first, bytes.find_first_not_of(signs, first) - first, with);
  }
}

/// Replaces the first string from `at` on that is a JSON object's value.
void replace_string(std::string& bytes, std::size_t at, const char* with) {
  if (const std::size_t colon = bytes.find(": \"", at); colon != std::string::npos) {
    const std::size_t open = colon + 2;
    bytes.replace(open, std::min(bytes.find('"', open + 1), bytes.size()) + 1 - open, with);
  }
}

}  // namespace

bool accepts(const Entry& entry, std::string_view bytes) {
  try {
    entry.run(bytes);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

void expect(bool holds, std::source_location where) {
  if (!holds) {
    throw std::logic_error(fmt::format("{}:{}: does not hold", where.file_name(), where.line()));
  }
}

void mutate(std::string& bytes, std::mt19937& random) {
  // The standard fixes the generator's numbers, but not those of its distributions.
  const auto below = [&](std::size_t limit) { return random() % limit; };
  const std::size_t at = below(bytes.size() + 1);
  const std::size_t length = 1 + below(24);
  const char* edge = kEdgeValues.at(below(kEdgeValues.size()));
  switch (below(8)) {
    case 0:
      bytes.replace(at, 1, 1, static_cast<char>(below(256)));
      break;
    case 1:
      bytes.erase(at, length);
      break;
    case 2:
      bytes.insert(at, bytes.substr(below(bytes.size() + 1), length));
      break;
    case 3:
      bytes.resize(at);
      break;
    case 4:
      replace_string(bytes, at, edge);
      break;
    default:
      replace_run(bytes, at, "0123456789.", edge);
  }
}

}  // namespace torchlap::fuzz
