#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "pipelines/modules/suite.hpp"
#include "tensors/inputs.hpp"

namespace caffe2::serialize {
class PyTorchStreamReader;
}

namespace torchlap::detail {

/// A file that `torch.jit.save` or AOTInductor wrote.
class Archive {
 public:
  /// Throws InputError for a file that is missing, truncated or of another kind.
  explicit Archive(const std::filesystem::path& file);
  ~Archive();

  /// The records whose names start and end so.
  std::vector<std::string> find(std::string_view prefix, std::string_view suffix = "") const;
  std::string read(const std::string& record) const;
  /// The size of the records in a folder.
  std::int64_t bytes_in(std::string_view folder) const;

 private:
  std::unique_ptr<caffe2::serialize::PyTorchStreamReader> reader_;
  std::vector<std::string> records_;
};

struct ModuleFacts {
  /// All of the file that is not weights.
  std::int64_t code_bytes = 0;
  std::int64_t weight_bytes = 0;
  /// Of one call, where they are not the operator calls or launches that a profile shows.
  std::optional<std::int64_t> kernel_calls{};
  std::vector<std::string> warnings{};
  /// The bytes of its weights in each dtype, as far as the file says.
  std::map<at::ScalarType, std::int64_t> weight_types{};
  /// The rows of the tables that it looks indices up in, where those are not seen in operator
  /// calls.
  std::set<std::int64_t> table_rows{};
};

/// One function of a loaded file.
class Module {
 public:
  virtual ~Module() = default;

  /// Throws InputError unless there are as many inputs as the function takes.
  virtual void require_count(std::size_t inputs) const = 0;
  /// The tensor as that input must be laid out, which is the tensor itself where it already is.
  /// Throws InputError if its shape or dtype does not fit.
  virtual at::Tensor prepare(std::size_t index, const at::Tensor& input) const = 0;
  /// Takes inputs that were prepared.
  virtual std::vector<at::Tensor> run(const std::vector<at::Tensor>& inputs) = 0;

  const ModuleFacts& facts() const { return facts_; }

 protected:
  ModuleFacts facts_;
};

/// Throws InputError with the file and the cause.
std::unique_ptr<Module> load_module(const ModuleSource& source, at::Device device);
// These throw the cause alone.
std::unique_ptr<Module> load_package(const ModuleSource& source, const Archive& archive,
                                     at::Device device);
std::unique_ptr<Module> load_script(const ModuleSource& source, const Archive& archive,
                                    at::Device device);

/// The weight of that name. Throws InputError if it is missing, or is not of that type.
const at::Tensor& require_parameter(const NamedTensors& parameters, const std::string& name,
                                    const ArrayType& type);

/// An exception's message without libtorch's C++ or TorchScript trace.
std::string module_error_text(const std::exception& error);

}  // namespace torchlap::detail
