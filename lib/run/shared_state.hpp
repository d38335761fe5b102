#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <typeindex>

#include "torchlap/core/params.hpp"

namespace torchlap::detail {

/// What the backends of one workload share.
class SharedState {
 public:
  explicit SharedState(c10::Device device) : device_(device) {}

  /// Forgets what the last cell asked for.
  void begin_cell() { asked_for_.clear(); }
  /// As `Cell::shared`, for a cell with these parameters.
  std::shared_ptr<void> find_or_make(std::type_index type, const std::string& variant,
                                     const Params& params,
                                     const std::function<std::shared_ptr<void>()>& make);
  /// The memory of all that was asked for since `begin_cell`.
  std::int64_t bytes_asked_for() const;

 private:
  struct Entry {
    std::type_index type;
    std::string variant;
    /// The parameters that it depends on. One that was absent has no value.
    std::map<std::string, std::optional<std::string>> made_from;
    std::shared_ptr<void> value;
    std::int64_t bytes = 0;
  };

  c10::Device device_;
  std::list<Entry> entries_;
  std::set<const Entry*> asked_for_;
};

}  // namespace torchlap::detail
