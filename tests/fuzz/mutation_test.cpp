#include <catch2/generators/catch_generators_range.hpp>
#include <set>

#include "core/files.hpp"
#include "core/unicode.hpp"
#include "fuzz/fuzz.hpp"
#include "support/catch.hpp"

namespace torchlap::fuzz {

TEST_CASE("a parser reads or refuses every mutation of its seeds") {
  constexpr int kMutationsOfASeed = 500;
  const Entry entry = kEntries.at(GENERATE(range(std::size_t{0}, kEntries.size())));
  CAPTURE(entry.name);
  std::set<std::filesystem::path> seeds;
  for (const auto& file :
       std::filesystem::directory_iterator(std::filesystem::path("fuzz/seeds") / entry.name)) {
    seeds.insert(file.path());
  }

  std::mt19937 random(1);
  std::set<bool> outcomes;
  for (const auto& file : seeds) {
    CAPTURE(file);
    const std::string seed = detail::read_bytes(file);
    // A seed that once showed a fault is kept under the name refused-*.
    REQUIRE(accepts(entry, seed) != file.filename().string().starts_with("refused-"));
    for (int mutation = 0; mutation < kMutationsOfASeed; ++mutation) {
      std::string bytes = seed;
      for (int edit = 0; edit <= mutation % 3; ++edit) {
        mutate(bytes, random);
      }
      INFO(printable(bytes));
      REQUIRE_NOTHROW(outcomes.insert(accepts(entry, bytes)));
    }
  }
  CHECK(outcomes.size() == 2);
}

}  // namespace torchlap::fuzz
