#include "results/results_json.hpp"

#include "fuzz/fuzz.hpp"

namespace torchlap::fuzz {

void results_json(std::string_view bytes) {
  const auto read = [](std::string_view json) {
    return detail::results_from_json(detail::parse_json(json, "results"), "results");
  };
  Results results = read(bytes);
  try {
    expect(read(to_json(results)) == results);
    analyse(results);
    read(to_json(results));
  } catch (const InputError& error) {
    throw std::logic_error(std::string("what was written cannot be read: ") + error.what());
  }
}

}  // namespace torchlap::fuzz
