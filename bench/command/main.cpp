#include <fmt/format.h>
#include <torch/version.h>

#include <array>
#include <cstdio>
#include <string_view>

#include "subcommands.hpp"
#include "torchlap/core/text.hpp"
#include "torchlap/version.hpp"

namespace {

namespace command = torchlap::command;

struct Subcommand {
  std::string_view name;
  std::string_view summary;
  int (*run)(const command::Arguments&);
};

constexpr std::array kSubcommands{
    Subcommand{"llm", "Time text generation across backends", command::llm},
    Subcommand{"generate", "Continue a prompt with a language model", command::generate},
    Subcommand{"batching", "Serve many requests by continuous batching", command::batching},
    Subcommand{"diffusion", "Time Qwen-Image across attention backends", command::diffusion},
    Subcommand{"kernels", "Compare kernels on each case of a file", command::kernels},
    Subcommand{"module", "Time AOTInductor packages or TorchScript files", command::modules},
    Subcommand{"suite", "Time a suite of compiled modules and their pipelines", command::suite},
    Subcommand{"backends", "List what runs here, and why the others do not", command::backends},
    Subcommand{"conform", "Test an attention kernel or a swap", command::conform},
    Subcommand{"check", "Hold results to golden values", command::check},
    Subcommand{"compare", "Compare two builds, or two stored runs", command::compare},
    Subcommand{"report", "Make every report again from results.json", command::report},
    Subcommand{"merge", "Join the shards of one study", command::merge},
    Subcommand{"selftest", "Tell whether timings here can be trusted", command::selftest},
};

void print_subcommands(std::FILE* to) {
  fmt::print(to,
             "torchlap: which way of running a model is faster, and is it still right?\n\n"
             "Usage: torchlap COMMAND [--help] [FLAGS]\n       torchlap --version\n\nCommands:\n");
  for (const Subcommand& subcommand : kSubcommands) {
    fmt::print(to, "  {:<10} {}\n", subcommand.name, subcommand.summary);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const command::Arguments arguments(argv, argv + argc);
  const std::string_view name = argc > 1 ? argv[1] : "";
  for (const Subcommand& subcommand : kSubcommands) {
    if (subcommand.name == name) {
      return subcommand.run(arguments);
    }
  }
  if (name == "--help" || name == "-h" || name == "help") {
    print_subcommands(stdout);
    return 0;
  }
  if (name == "--version") {
    fmt::print("torchlap {} (libtorch {})\n", torchlap::version(), TORCH_VERSION);
    return 0;
  }
  if (!name.empty()) {
    fmt::print(stderr, "torchlap: there is no command '{}'\n\n", torchlap::printable(name));
  }
  print_subcommands(stderr);
  return 2;
}
