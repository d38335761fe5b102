#include "tensors/safetensors_file.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "core/unicode.hpp"
#include "tensors/array.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {

SafetensorsFile::SafetensorsFile(const fs::path& path)
    : name_(path.string()),
      file_(open_for_reading(path)),
      size_(fs::file_size(path)),
      tensors_(parse_safetensors_header(read_header(), size_, name_)) {}

std::string SafetensorsFile::read_header() const {
  std::string start(std::min<std::uint64_t>(size_, 8), '\0');
  read_into(start.data(), 0, start.size());
  start.resize(safetensors_header_size(start, size_, name_));
  read_into(start.data(), 0, start.size());
  return start;
}

StoredMetadata SafetensorsFile::read_metadata() const {
  return parse_safetensors_metadata(read_header(), size_, name_);
}

at::Tensor SafetensorsFile::read(const std::string& tensor) const {
  const StoredTensor& stored = tensors_.at(tensor);
  const ArrayType type{find_element_type(&ElementType::safetensors, stored.dtype), stored.shape};
  const std::string where = printable(fmt::format("{}: tensor '{}'", name_, shorten(tensor, 200)));
  if (type.element == nullptr) {
    throw InputError(fmt::format("{} has the dtype {}, which torchlap does not read", where,
                                 printable(shorten(stored.dtype, 20))));
  }
  const std::int64_t bytes = type.elements() * type.element->bytes;
  if (std::cmp_not_equal(bytes, stored.bytes)) {
    throw InputError(
        fmt::format("{} has {} bytes, but its shape and type take {}", where, stored.bytes, bytes));
  }
  at::Tensor values = at::empty(type.shape, type.element->dtype);
  read_into(static_cast<char*>(values.data_ptr()), stored.offset, stored.bytes);
  return values;
}

NamedTensors SafetensorsFile::read_all() const {
  NamedTensors all;
  for (const auto& [tensor, stored] : tensors_) {
    all[tensor] = read(tensor);
  }
  return all;
}

void SafetensorsFile::read_into(char* into, std::uint64_t offset, std::uint64_t bytes) const {
  for (std::uint64_t done = 0; done < bytes;) {
    const ssize_t got =
        ::pread(file_.get(), into + done, bytes - done, static_cast<off_t>(offset + done));
    if (got > 0) {
      done += got;
    } else if (got == 0 || errno != EINTR) {
      throw InputError(fmt::format("{}: {}", name_,
                                   got == 0 ? "truncated while it was read" : last_system_error()));
    }
  }
}

void write_safetensors(const fs::path& path, const NamedTensors& tensors,
                       const StoredMetadata& metadata) {
  // The widest elements come first, so that each tensor is aligned for readers that map the file.
  std::vector<std::pair<std::string, at::Tensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& named) { return named.second.element_size(); });
  std::map<std::string, StoredTensor> stored;
  std::uint64_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    const ElementType* type = find_element_type(tensor.scalar_type());
    if (type == nullptr || type->safetensors.empty()) {
      throw Error(fmt::format("{}: safetensors has no dtype {}, which '{}' has", path.string(),
                              c10::toString(tensor.scalar_type()), name));
    }
    stored[name] = {std::string(type->safetensors), tensor.sizes().vec(), offset, tensor.nbytes()};
    offset += tensor.nbytes();
  }
  std::string bytes = safetensors_header(stored, metadata);
  bytes.reserve(bytes.size() + offset);
  for (const auto& [name, tensor] : ordered) {
    const at::Tensor plain = tensor.detach().cpu().contiguous();
    bytes.append(static_cast<const char*>(plain.const_data_ptr()), plain.nbytes());
  }
  write_file(path, bytes);
}

}  // namespace torchlap::detail
