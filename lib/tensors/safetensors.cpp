#include "tensors/safetensors.hpp"

#include <fmt/format.h>

#include <limits>

#include "core/json.hpp"
#include "core/unicode.hpp"

namespace torchlap::detail {
namespace {

constexpr std::uint64_t kLengthBytes = 8;

std::uint64_t stored_count(const SortedJson& value, const std::string& where) {
  if (!value.is_number_unsigned() ||
      value.get<std::uint64_t>() > std::uint64_t{std::numeric_limits<std::int64_t>::max()}) {
    throw InputError(
        fmt::format("{} has a size or offset of {}", where, shorten(value.dump(), 40)));
  }
  return value.get<std::uint64_t>();
}

StoredTensor stored_tensor(const SortedJson& entry, std::uint64_t data_start,
                           std::uint64_t file_size, const std::string& where) {
  StoredTensor tensor{.dtype = entry.at("dtype").get<std::string>(), .shape = {}};
  for (const auto& size : entry.at("shape").get_ref<const SortedJson::array_t&>()) {
    tensor.shape.push_back(static_cast<std::int64_t>(stored_count(size, where)));
  }
  const std::uint64_t begin = stored_count(entry.at("data_offsets").at(0), where);
  const std::uint64_t end = stored_count(entry.at("data_offsets").at(1), where);
  if (end < begin) {
    throw InputError(where + " ends before it begins");
  }
  if (data_start + end > file_size) {
    throw InputError(fmt::format("{} ends at byte {}, but the file has {}: it is truncated", where,
                                 data_start + end, file_size));
  }
  tensor.offset = data_start + begin;
  tensor.bytes = end - begin;
  return tensor;
}

SortedJson header_object(std::string_view start, std::uint64_t data_start,
                         const std::string& source) {
  auto header =
      parse_json<SortedJson>(start.substr(kLengthBytes, data_start - kLengthBytes), source);
  if (!header.is_object()) {
    throw InputError(source + ": not a safetensors file: its header is not a JSON object");
  }
  return header;
}

}  // namespace

std::uint64_t safetensors_header_size(std::string_view start, std::uint64_t file_size,
                                      const std::string& source) {
  if (start.starts_with("version ")) {
    throw InputError(source + ": this is a Git LFS pointer, not the weights; run `git lfs pull`");
  }
  if (start.size() < kLengthBytes) {
    throw InputError(fmt::format("{}: truncated: it has only {} bytes", source, start.size()));
  }
  std::uint64_t length = 0;
  for (std::uint64_t i = 0; i < kLengthBytes; ++i) {
    length |= std::uint64_t{static_cast<unsigned char>(start[i])} << (8 * i);
  }
  if (length > kMaxHeaderBytes) {
    throw InputError(fmt::format(
        "{}: not a safetensors file: its header would take {} bytes, and the limit is {}", source,
        length, kMaxHeaderBytes));
  }
  if (kLengthBytes + length > file_size) {
    throw InputError(fmt::format("{}: truncated: its header takes {} bytes, but the file has {}",
                                 source, kLengthBytes + length, file_size));
  }
  return kLengthBytes + length;
}

std::map<std::string, StoredTensor> parse_safetensors_header(std::string_view start,
                                                             std::uint64_t file_size,
                                                             const std::string& source) {
  const std::uint64_t data_start = safetensors_header_size(start, file_size, source);
  const SortedJson header = header_object(start, data_start, source);
  std::map<std::string, StoredTensor> tensors;
  for (const auto& item : header.items()) {
    if (item.key() != "__metadata__") {
      const std::string where = fmt::format("{}: tensor '{}'", source, shorten(item.key(), 200));
      tensors[item.key()] = reading_json(
          where, [&] { return stored_tensor(item.value(), data_start, file_size, where); });
    }
  }
  return tensors;
}

StoredMetadata parse_safetensors_metadata(std::string_view start, std::uint64_t file_size,
                                          const std::string& source) {
  const SortedJson header =
      header_object(start, safetensors_header_size(start, file_size, source), source);
  return reading_json(source + ": __metadata__",
                      [&] { return header.value("__metadata__", StoredMetadata()); });
}

std::string safetensors_header(const std::map<std::string, StoredTensor>& tensors,
                               const StoredMetadata& metadata) {
  Json header = Json::object();
  header["__metadata__"] = metadata;
  for (const auto& [name, tensor] : tensors) {
    header[name]["dtype"] = tensor.dtype;
    header[name]["shape"] = tensor.shape;
    header[name]["data_offsets"] = Json::array({tensor.offset, tensor.offset + tensor.bytes});
  }
  std::string text = dump_json(header);
  text.resize((text.size() + kLengthBytes - 1) / kLengthBytes * kLengthBytes, ' ');
  std::string length;
  for (std::uint64_t i = 0; i < kLengthBytes; ++i) {
    length += static_cast<char>(text.size() >> (8 * i));
  }
  return length + text;
}

}  // namespace torchlap::detail
