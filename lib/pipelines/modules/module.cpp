#include "pipelines/modules/module.hpp"

#include <caffe2/serialize/inline_container.h>
#include <fmt/format.h>

#include <fstream>

#include "calls/swap.hpp"
#include "core/files.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {

Archive::Archive(const fs::path& file) {
  std::string start(2, '\0');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  if (start != "PK") {
    throw InputError(fs::is_empty(file) ? "the file is empty"
                                        : "not an AOTInductor package or a TorchScript file");
  }
  try {
    reader_ = std::make_unique<caffe2::serialize::PyTorchStreamReader>(file.string());
    records_ = reader_->getAllRecords();
  } catch (const c10::Error& error) {
    const std::string cause = module_error_text(error);
    throw InputError(cause.find("zip archive") != std::string::npos
                         ? "the file is truncated or damaged: its zip directory cannot be read"
                         : "not an archive that this libtorch reads: " + cause);
  }
}

Archive::~Archive() = default;

std::vector<std::string> Archive::find(std::string_view prefix, std::string_view suffix) const {
  std::vector<std::string> found;
  for (const std::string& record : records_) {
    if (record.starts_with(prefix) && record.ends_with(suffix)) {
      found.push_back(record);
    }
  }
  return found;
}

std::string Archive::read(const std::string& record) const {
  if (reader_->getRecordSize(record) > kMaxFileBytes) {
    throw InputError(record + " is larger than the limit of 1 GiB");
  }
  const auto [data, size] = reader_->getRecord(record);
  return {static_cast<const char*>(data.get()), size};
}

std::int64_t Archive::bytes_in(std::string_view folder) const {
  std::size_t bytes = 0;
  for (const std::string& record : find(folder)) {
    bytes += reader_->getRecordSize(record);
  }
  return static_cast<std::int64_t>(bytes);
}

std::unique_ptr<Module> load_module(const ModuleSource& source, at::Device device) {
  open_for_reading(source.file);
  try {
    const Archive archive(source.file);
    if (!archive.find("data/aotinductor/").empty()) {
      if (!source.dtype.empty()) {
        throw InputError("a package's dtype is compiled in: export another in " + source.dtype);
      }
      return load_package(source, archive, device);
    }
    if (!archive.find("constants.pkl").empty()) {
      return load_script(source, archive, device);
    }
    throw InputError(archive.find("data.pkl").empty()
                         ? "it holds no compiled model: pass an exported program through "
                           "torch._inductor.aoti_compile_and_package"
                         : "it was written by torch.save, and holds no code: use torch.jit.save, "
                           "or an AOTInductor package");
  } catch (const std::exception& error) {
    throw InputError(
        printable(fmt::format("{}: {}", source.file.string(), module_error_text(error))));
  }
}

const at::Tensor& require_parameter(const NamedTensors& parameters, const std::string& name,
                                    const ArrayType& type) {
  const auto found = parameters.find(name);
  if (found == parameters.end()) {
    throw InputError(fmt::format("the parameters lack '{}'", name));
  }
  const ArrayType given = array_type_of(found->second);
  if (given.shape != type.shape || (type.element != nullptr && given.element != type.element)) {
    throw InputError(fmt::format("the parameter '{}' is {}, but the module takes {}", name,
                                 given.to_string(), type.to_string()));
  }
  return found->second;
}

std::string module_error_text(const std::exception& error) {
  const std::string message = message_of(error);
  std::string_view text = message;
  if (const auto cause = text.rfind("Error: ");
      cause != std::string_view::npos &&
      text.find("TorchScript interpreter") != std::string_view::npos) {
    text.remove_prefix(cause + std::string_view("Error: ").size());
  }
  return shorten(join(words(text), " "), 600);
}

}  // namespace torchlap::detail
