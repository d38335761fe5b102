#pragma once

#include <cstddef>
#include <map>
#include <utility>
#include <vector>

namespace torchlap::detail {

/// A map whose entries stay in the order in which their keys first appeared.
template <class Key, class Value>
class InOrder {
 public:
  /// Adds a default value for a new key. The reference holds until the next is added.
  Value& operator[](const Key& key) {
    const auto [place, is_new] = places_.try_emplace(key, entries_.size());
    if (is_new) {
      entries_.emplace_back(key, Value());
    }
    return entries_[place->second].second;
  }

  std::size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  std::map<Key, std::size_t> places_;
  std::vector<std::pair<Key, Value>> entries_;
};

}  // namespace torchlap::detail
