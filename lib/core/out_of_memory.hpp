#pragma once

#include "torchlap/core/error.hpp"

#include "torchlap/export.hpp"

namespace torchlap::detail {

/// What was asked for does not fit. At a point of an axis, the cell is `skipped`.
class TORCHLAP_API OutOfMemory : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace torchlap::detail
