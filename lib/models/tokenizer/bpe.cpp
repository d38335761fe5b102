#include "models/tokenizer/bpe.hpp"

#include <fmt/format.h>

#include <limits>
#include <queue>
#include <tuple>

#include "core/unicode.hpp"
#include "models/tokenizer/parts.hpp"

namespace torchlap::models {
namespace {

/// Vocabularies spell a printable byte as itself, and the 68 others as U+0100 onwards.
std::string unspell(std::string_view token) {
  std::string bytes;
  for (std::string_view rest = token; !rest.empty();) {
    const detail::CodePoint point = detail::decode_utf8(rest);
    rest.remove_prefix(point.bytes);
    const char32_t code = point.value;
    if (code < 256) {
      bytes += static_cast<char>(code);
    } else if (code <= 256 + 32) {
      bytes += static_cast<char>(code - 256);
    } else if (code < 256 + 67) {
      bytes += static_cast<char>(code - (256 + 33) + 127);
    } else if (code == 256 + 67) {
      bytes += static_cast<char>(173);
    } else {
      return std::string(token);  // a special token, which is plain text
    }
  }
  return bytes;
}

std::uint64_t pair_key(std::int64_t left, std::int64_t right) {
  return static_cast<std::uint64_t>(left) << 32U | static_cast<std::uint64_t>(right);
}

}  // namespace

std::int64_t token_id(const detail::SortedJson& value, const std::string& source) {
  if (!value.is_number_unsigned() ||
      value.get<std::uint64_t>() > std::uint64_t{std::numeric_limits<std::int32_t>::max()}) {
    throw InputError(fmt::format("{}: {} is not a token id", source, shorten(value.dump(), 40)));
  }
  return value.get<std::int64_t>();
}

BytePairs::BytePairs(const detail::SortedJson& model, Alphabet alphabet, const std::string& source)
    : alphabet_(alphabet), whole_words_(model.value("ignore_merges", false)) {
  const auto& vocabulary = model.at("vocab").get_ref<const detail::SortedJson::object_t&>();
  for (const auto& [token, value] : vocabulary) {
    const std::int64_t id = token_id(value, source);
    ids_[bytes_[id] = spelled_bytes(token)] = id;
  }
  if (alphabet == Alphabet::bytes) {
    read_byte_ids(model, source);
  } else {
    read_fallback_ids(model, source);
  }
  read_merges(model.at("merges"), source);
}

std::string BytePairs::spelled_bytes(std::string_view token) const {
  return alphabet_ == Alphabet::bytes ? unspell(token) : std::string(token);
}

void BytePairs::read_byte_ids(const detail::SortedJson& model, const std::string& source) {
  const auto& vocabulary = model.at("vocab").get_ref<const detail::SortedJson::object_t&>();
  std::int64_t unknown = -1;
  if (model.contains("unk_token") && model["unk_token"].is_string()) {
    const auto entry = vocabulary.find(model["unk_token"].get<std::string>());
    unknown = entry == vocabulary.end() ? -1 : token_id(entry->second, source);
  }
  for (std::size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    const auto entry = ids_.find(std::string(1, static_cast<char>(byte)));
    byte_ids_[byte] = entry == ids_.end() ? unknown : entry->second;
  }
}

void BytePairs::read_fallback_ids(const detail::SortedJson& model, const std::string& source) {
  if (!model.value("byte_fallback", false)) {
    refuse_part(source, "setting byte_fallback =", false);
  }
  for (std::size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    const std::string token = fmt::format("<0x{:02X}>", byte);
    const auto entry = ids_.find(token);
    if (entry == ids_.end()) {
      refuse_part(source, "vocabulary that lacks", token);
    }
    byte_ids_[byte] = entry->second;
  }
}

void BytePairs::read_merges(const detail::SortedJson& merges, const std::string& source) {
  std::int64_t rank = 0;
  for (const auto& merge : merges) {
    std::string left;
    std::string right;
    if (merge.is_string()) {
      const auto& text = merge.get_ref<const std::string&>();
      const std::size_t space = text.find(' ');
      left = spelled_bytes(text.substr(0, space));
      right = space == std::string::npos ? "" : spelled_bytes(text.substr(space + 1));
    } else {
      left = spelled_bytes(merge.at(0).get<std::string>());
      right = spelled_bytes(merge.at(1).get<std::string>());
    }
    const auto id_of = [&](const std::string& bytes) {
      const auto entry = ids_.find(bytes);
      if (entry == ids_.end()) {
        throw InputError(fmt::format("{}: the merge {} has a token that the vocabulary lacks",
                                     source, shorten(merge.dump(), 80)));
      }
      return entry->second;
    };
    merges_[pair_key(id_of(left), id_of(right))] = {rank++, id_of(left + right)};
  }
}

const BytePairs::Merge* BytePairs::find_merge(std::int64_t left, std::int64_t right) const {
  const auto entry = left < 0 || right < 0 ? merges_.end() : merges_.find(pair_key(left, right));
  return entry == merges_.end() ? nullptr : &entry->second;
}

Tokens BytePairs::unmerged(std::string_view word) const {
  const bool by_character = alphabet_ == Alphabet::characters;
  Tokens ids;
  while (!word.empty()) {
    const std::string unit(word.substr(0, by_character ? detail::decode_utf8(word).bytes : 1));
    word.remove_prefix(unit.size());
    if (const auto entry = by_character ? ids_.find(unit) : ids_.end(); entry != ids_.end()) {
      ids.push_back(entry->second);
      continue;
    }
    for (const char byte : unit) {
      if (const std::int64_t id = byte_ids_[static_cast<unsigned char>(byte)]; id >= 0) {
        ids.push_back(id);
      }
    }
  }
  return ids;
}

void BytePairs::encode(std::string_view word, Tokens& tokens) const {
  if (const auto whole = whole_words_ ? ids_.find(std::string(word)) : ids_.end();
      whole != ids_.end()) {
    tokens.push_back(whole->second);
    return;
  }
  // A linked list between two ends, and a heap of its pairs, keep a long word at n log n.
  struct Symbol {
    std::int64_t id;
    std::size_t previous;
    std::size_t next;
  };
  std::vector<Symbol> symbols{{-1, 0, 1}};
  for (const std::int64_t id : unmerged(word)) {
    symbols.push_back({id, symbols.size() - 1, symbols.size() + 1});
  }
  symbols.push_back({-1, symbols.size() - 1, 0});

  using Candidate = std::pair<std::int64_t, std::size_t>;  // rank, left symbol
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto merge_at = [&](std::size_t at) {
    return find_merge(symbols[at].id, symbols[symbols[at].next].id);
  };
  const auto offer = [&](std::size_t at) {
    if (const Merge* merge = merge_at(at)) {
      candidates.emplace(merge->rank, at);
    }
  };
  for (std::size_t at = 0; at < symbols.size(); ++at) {
    offer(at);
  }
  while (!candidates.empty()) {
    const auto [rank, at] = candidates.top();
    candidates.pop();
    if (const Merge* merge = merge_at(at); merge != nullptr && merge->rank == rank) {
      Symbol& absorbed = symbols[symbols[at].next];
      symbols[at].id = merge->result;
      symbols[at].next = absorbed.next;
      symbols[absorbed.next].previous = at;
      absorbed.id = -1;
      offer(symbols[at].previous);
      offer(at);
    }
  }
  for (const Symbol& symbol : symbols) {
    if (symbol.id >= 0) {
      tokens.push_back(symbol.id);
    }
  }
}

std::string_view BytePairs::bytes_of(std::int64_t id) const {
  const auto entry = bytes_.find(id);
  return entry == bytes_.end() ? std::string_view() : entry->second;
}

}  // namespace torchlap::models
