#include "report/history/history_csv.hpp"

#include "core/unicode.hpp"
#include "fuzz/fuzz.hpp"

namespace torchlap::fuzz {

void history_csv(std::string_view bytes) {
  const detail::Json runs =
      detail::Json::array({{{"run_name", "new|run"}, {"total_time", 0.5}, {"id", "r7f3a9"}}});
  const std::string extended = detail::extend_history_csv(bytes, "history", runs);
  try {
    expect(detail::decode_text(extended, "history").find("r7f3a9") != std::string::npos);
    expect(detail::extend_history_csv(extended, "history", runs) == extended);
  } catch (const InputError& error) {
    throw std::logic_error(std::string("what was written cannot be read: ") + error.what());
  }
}

}  // namespace torchlap::fuzz
