#include "torchlap/pipelines/kernels.hpp"

#include "subcommands.hpp"
#include "torchlap/cli/main.hpp"

namespace torchlap::command {

int kernels(const Arguments& arguments) {
  std::string file;
  const Program program{
      .usage = {.subcommand = "kernels",
                .description = "Compare attention or convolution kernels on each case of a file.",
                .example = "torchlap kernels --input-file cases.txt --backends math,flash",
                .flags = {{.names = "--input-file FILE",
                           .target = &file,
                           .help =
                               "One case a line, such as 'attention batch=2 heads=8 q=512,1024 "
                               "kv=1024 dim=64', or ckProfiler's or MIOpenDriver's convolutions",
                           .required = true}}},
      .make_study = [&](const Options& options) {
        return kernel_study(read_cases(file), options.backends, options);
      }};
  return torchlap::main(arguments, program);
}

}  // namespace torchlap::command
