// compare_stored FILE DTYPE BACKEND...: a study whose backend `use=NAME` returns, as the output
// that the file is named after, the tensor NAME of a safetensors file. Prints results.json.
#include <ATen/ATen.h>
#include <fmt/format.h>

#include "tensors/safetensors_file.hpp"
#include "torchlap/torchlap.hpp"

int main(int argc, char** argv) {
  using namespace torchlap;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::filesystem::path file = arguments.at(0);
  const auto stored = torchlap::detail::SafetensorsFile(file).read_all();
  Study study("stored", {.dtype = parse_dtype(arguments.at(1)), .rounds = 1, .console = false});
  study.backends({arguments.begin() + 2, arguments.end()}).pipeline([&](const Workload& workload) {
    return Outputs{{file.stem().string(), stored.at(workload.params.get<std::string>("use"))}};
  });
  fmt::print("{}", to_json(study.run()));
}
