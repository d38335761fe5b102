#include "torchlap/cli/main.hpp"

#include "bindings.hpp"

namespace torchlap::python {
namespace {

/// The names, the default and the help.
using OwnFlag = std::tuple<std::string, Params::Value, std::string>;

/// Text goes as bytes, since a path need not be UTF-8.
py::list values_of(const std::vector<OwnFlag>& flags) {
  py::list values;
  for (const auto& [names, value, help] : flags) {
    const auto* text = std::get_if<std::string>(&value);
    values.append(text != nullptr ? py::bytes(*text) : py::cast(value));
  }
  return values;
}

int run_main(const std::vector<std::string>& arguments, std::vector<std::string> worker_arguments,
             std::string description, std::vector<OwnFlag> flags, const py::function& make_study,
             const py::function& source_files) {
  Program program{.usage = {.description = std::move(description)},
                  .make_study =
                      [&](const Options& options) {
                        return with_gil([&] {
                          return make_study(Options(options), values_of(flags)).cast<Study>();
                        });
                      },
                  .worker_arguments = std::move(worker_arguments),
                  .source_files =
                      [&] {
                        return with_gil([&] {
                          const auto names = source_files().cast<std::vector<std::string>>();
                          return std::vector<std::filesystem::path>(names.begin(), names.end());
                        });
                      }};
  for (auto& [names, value, help] : flags) {
    Flag& flag = program.usage.flags.emplace_back(Flag{.names = names, .help = help});
    std::visit([&](auto& held) { flag.target = &held; }, value);
  }
  int status = 0;
  without_gil([&] { status = torchlap::main(arguments, program); });
  return status;
}

}  // namespace

void bind_main(py::module_& native) { native.def("main", run_main); }

}  // namespace torchlap::python
