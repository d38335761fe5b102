// A benchmark executable for trials of `compare --run`. A copy named NAME-110 does 110% of the
// work.
#include <string>

#include "core/strings.hpp"
#include "known_work.hpp"
#include "torchlap/torchlap.hpp"

int main(int argc, char** argv) {
  const std::int64_t percent =
      torchlap::detail::parse_integer(torchlap::detail::split(argv[0], '-').back()).value_or(100);
  return torchlap::main(argc, argv, [&](const torchlap::Options& options) {
    torchlap::Study study("known", options);
    study.pipeline([percent](const torchlap::Workload&) { known_work(10 * percent); });
    return study;
  });
}
