#include "contents.hpp"

#include <algorithm>

namespace stand_in {

Contents::Pieces Contents::within(const char* address, std::size_t size) const {
  Pieces found;
  auto piece = pieces_.upper_bound(address);
  if (piece != pieces_.begin()) {
    --piece;
  }
  for (; piece != pieces_.end() && piece->first < address + size; ++piece) {
    const auto& [start, bytes] = *piece;
    const char* first = std::max(start, address);
    const char* last = std::min(start + bytes.size(), address + size);
    if (first < last) {
      found[first] = bytes.substr(first - start, last - first);
    }
  }
  return found;
}

void Contents::clear(const char* address, std::size_t size) {
  for (const auto& [first, cleared] : within(address, size)) {
    const auto piece = pieces_.extract(std::prev(pieces_.upper_bound(first)));
    const std::size_t before = first - piece.key();
    if (before > 0) {
      pieces_[piece.key()] = piece.mapped().substr(0, before);
    }
    if (before + cleared.size() < piece.mapped().size()) {
      pieces_[first + cleared.size()] = piece.mapped().substr(before + cleared.size());
    }
  }
}

void Contents::write(const char* address, const char* bytes, std::size_t size) {
  clear(address, size);
  if (size <= kMaxWrite) {
    pieces_[address].assign(bytes, size);
  }
}

void Contents::read(const char* address, char* bytes, std::size_t size) const {
  std::fill_n(bytes, size, 0);
  for (const auto& [first, found] : within(address, size)) {
    std::ranges::copy(found, bytes + (first - address));
  }
}

void Contents::copy(const char* to, const char* from, std::size_t size) {
  Pieces copied = within(from, size);
  clear(to, size);
  for (auto& [first, bytes] : copied) {
    pieces_[to + (first - from)] = std::move(bytes);
  }
}

}  // namespace stand_in
