#include "torchlap/pipelines/modules.hpp"

#include "subcommands.hpp"
#include "torchlap/cli/main.hpp"

namespace torchlap::command {
namespace {

std::vector<std::pair<std::string, std::string>> google_benchmark_aliases() {
  return {{"--rounds", "--benchmark_repetitions"},
          {"--min-warm-up", "--benchmark_min_warmup_time"}};
}

}  // namespace

int modules(const Arguments& arguments) {
  ModuleOptions call;
  std::vector<std::string> files;
  std::string parameters;
  const Program program{
      .usage = {.subcommand = "module",
                .description = "Time AOTInductor packages or TorchScript files. Several are "
                               "compared, with the first as the baseline.",
                .example =
                    "torchlap module old.pt2 new.pt2 --input=1x4x128x128xf16 --input=1xi64=7",
                .flags = {{.names = "FILE",
                           .target = &files,
                           .help = "The packages or TorchScript files",
                           .required = true},
                          {.names = "--function NAME",
                           .target = &call.function,
                           .help = "A package's model, or a TorchScript method; by default the "
                                   "only model, or forward"},
                          {.names = "--input SPEC",
                           .target = &call.inputs,
                           .help = "The next input: 1x64xi64, f32=1, '2x2xf32=1 2 3 4', @x.npy or "
                                   "2x2xi32=@raw.bin. {batch}x64xi64 takes a size from --axis"},
                          {.names = "--parameters FILE",
                           .target = &parameters,
                           .help =
                               "A safetensors file of the weights that are kept outside the files"},
                          {.names = "--expected SPEC",
                           .target = &call.expected,
                           .help = "What the next output must be, in the form of an input"}}},
      .make_study =
          [&](const Options& options) {
            call.files.assign(files.begin(), files.end());
            call.parameters = parameters;
            return module_study(call, options.backends, options);
          },
      .aliases = google_benchmark_aliases()};
  return torchlap::main(arguments, program);
}

int suite(const Arguments& arguments) {
  std::string file;
  std::vector<std::string> entries;
  const Program program{
      .usage =
          {.subcommand = "suite",
           .description = "Time a suite's compiled modules, and the pipelines chained from them.",
           .example = "torchlap suite sdxl/suite.json --entries end_to_end --backends native,math",
           .flags =
               {{.names = "SUITE", .target = &file, .help = "The suite file", .required = true},
                {.names = "--entries",
                 .target = &entries,
                 .help = "Run only these modules and pipelines",
                 .comma_separated = true}}},
      .make_study = [&](const Options& options) { return suite_study(file, entries, options); },
      .aliases = google_benchmark_aliases()};
  return torchlap::main(arguments, program);
}

}  // namespace torchlap::command
