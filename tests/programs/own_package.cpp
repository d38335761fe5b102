// own_package PACKAGE INPUT...: loads a package as a user's program does, and prints how many
// attention calls each run made on a kernel, and how far its output is from the first run's.
#include <ATen/ATen.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <iostream>
#include <thread>

#include "core/json.hpp"
#include "tensors/inputs.hpp"
#include "torchlap/attention/scope.hpp"
#include "torchlap/attention/sdpa.hpp"

int main(int argc, char** argv) {
  namespace attention = torchlap::attention;
  using torch::inductor::AOTIModelPackageLoader;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  std::vector<at::Tensor> inputs(arguments.size() - 1);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    inputs[i] = torchlap::detail::make_input(arguments[i + 1], ".", 0);
  }
  AOTIModelPackageLoader early(arguments.at(0));
  const at::Tensor usual = early.run(inputs).at(0);

  int calls = 0;
  torchlap::detail::Json runs;
  const auto run = [&](const char* name, AOTIModelPackageLoader& package) {
    calls = 0;
    const at::Tensor output = package.run(inputs).at(0);
    runs[name] = {{"calls", calls}, {"error", (output - usual).abs().max().item<double>()}};
  };
  {
    const attention::Scope scope(attention::sdpa_kernel("contiguous", [&](const auto&... all) {
      ++calls;
      return at::scaled_dot_product_attention(all...).contiguous();
    }));
    run("loaded before", early);
    AOTIModelPackageLoader late(arguments.at(0));
    run("loaded inside", late);
    std::thread(run, "another thread", std::ref(late)).join();
    const attention::Scope native(attention::find_kernel("native").value());
    run("native", late);
  }
  run("after", early);
  std::cout << runs << '\n';
}
