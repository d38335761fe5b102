#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <set>

#include "subcommands.hpp"
#include "torchlap/attention/conformance.hpp"
#include "torchlap/cli/command.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/core/text.hpp"
#include "torchlap/run/backend.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::command {
namespace {

std::set<std::string> operator_names() {
  std::set<std::string> names;
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    names.insert(c10::toString(name));
  }
  return names;
}

/// Loads the libraries, and names the operators that they bring.
std::vector<std::string> load_operators(const std::vector<std::string>& libraries) {
  const std::set<std::string> before = operator_names();
  for (const std::string& library : libraries) {
    load_library(library);
  }
  std::vector<std::string> loaded;
  std::ranges::set_difference(operator_names(), before, std::back_inserter(loaded));
  return loaded;
}

/// A listing must not crash or hang, so a user's code is not called.
void print_operator(const std::string& name, std::size_t width) {
  try {
    if (const auto kernel = attention::find_kernel(name)) {
      fmt::print("{:<{}}  ?    loaded; `torchlap conform` tests it\n", name, width);
      for (const attention::KernelFact& fact : attention::describe_arguments(*kernel)) {
        fmt::print("    {:<11} {}\n", fact.topic + ":", printable(fact.text));
      }
    }
  } catch (const InputError& error) {
    fmt::print("{:<{}}  no   {}\n", name, width, printable(error.what()));
  }
}

/// Why a small call does not run, if it does not.
std::optional<std::string> obstacle(const attention::Kernel& kernel, const attention::Case& call) {
  try {
    attention::plan(kernel, call.problem)(call.query, call.key, call.value);
    synchronize(call.problem.device);
    return std::nullopt;
  } catch (const std::exception& error) {
    const std::string_view message = error.what();
    return printable(message.substr(0, message.find('\n')));
  }
}

std::string availability(const attention::Kernel& kernel, c10::Device device,
                         c10::ScalarType dtype) {
  const std::string line =
      fmt::format("dtype={} batch=2 heads=2 q=16 kv=16 dim=64", dtype_name(dtype));
  if (const auto reason = obstacle(kernel, attention::make_case(line, device))) {
    return "no   " + *reason;
  }
  const auto with_mask = obstacle(kernel, attention::make_case(line + " mask=middle", device));
  return with_mask ? "yes  but not with padding: " + *with_mask : "yes";
}

}  // namespace

int backends(const Arguments& arguments) {
  std::string device_flag = "auto";
  std::optional<std::string> dtype_flag;
  std::vector<std::string> libraries;
  const Usage usage{
      .subcommand = "backends",
      .description = "List the attention backends that run here, and why the others do not.",
      .example = "torchlap backends --device cpu --dtype bf16",
      .flags = {
          {"--device DEVICE", &device_flag, "auto, cpu, cuda or cuda:N"},
          {"--dtype", &dtype_flag, "fp32, fp16 or bf16 (default: fp32 on the CPU, else bf16)"},
          {"--load LIB.so", &libraries,
           "A shared library whose operators are listed too, as they were understood"}}};
  return run_command(arguments, usage, [&] {
    const c10::Device device = parse_device(device_flag);
    const c10::ScalarType dtype = dtype_flag ? parse_dtype(*dtype_flag) : default_dtype(device);
    const std::vector<std::string> loaded = load_operators(libraries);
    std::size_t width = 20;
    for (const std::string& name : loaded) {
      width = std::max(width, name.size());
    }
    fmt::print("Attention backends on {} ({}), {}\n\n{:<{}}  runs\n", device.str(),
               device_name(device), dtype_name(dtype), "backend", width);
    for (const std::string& name : attention::kernel_names()) {
      fmt::print("{:<{}}  {}\n", name == "efficient" ? "efficient (xformers)" : name, width,
                 availability(*attention::find_kernel(name), device, dtype));
    }
    for (const std::string& name : loaded) {
      print_operator(name, width);
    }
    return 0;
  });
}

}  // namespace torchlap::command
