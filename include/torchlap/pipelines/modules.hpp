#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "torchlap/run/study.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

/// One call of a compiled module.
struct ModuleOptions {
  /// AOTInductor packages or TorchScript files, which all take the same inputs.
  std::vector<std::filesystem::path> files{};
  /// A package's model, or a TorchScript method. By default the only model, or `forward`.
  std::string function{};
  /// In IREE's form: "1x4x128x128xf16", "2xi32=1 2", "@x.npy". In "{batch}x64xi64", the parameter
  /// `batch` gives the size.
  std::vector<std::string> inputs{};
  /// A safetensors file of weights that are kept outside the files.
  std::filesystem::path parameters{};
  /// What the outputs must be, in the same form as `inputs`. By default the baseline's.
  std::vector<std::string> expected{};
};

/// Makes that call for any workload. A backend's parameter `module` is an index into `files`, by
/// default 0, and `gradients=on` keeps autograd on. Throws InputError, and so does its `load` for a
/// file or an input that does not fit.
TORCHLAP_API std::shared_ptr<Pipeline> module_pipeline(const ModuleOptions& module);

/// That pipeline, with a backend for each file, named as the file is. `backends` replaces them, as
/// in "new.pt+math"; one that names no file runs the first. Throws InputError, also if a file is
/// left out.
TORCHLAP_API Study module_study(const ModuleOptions& module,
                                const std::vector<std::string>& backends = {},
                                StudyOptions options = {});

/// A workload for each module and pipeline of a suite file, or for the named `entries` alone.
/// Throws InputError with the file, the entry and the cause.
TORCHLAP_API Study suite_study(const std::filesystem::path& file,
                               const std::vector<std::string>& entries = {},
                               StudyOptions options = {});

}  // namespace torchlap
