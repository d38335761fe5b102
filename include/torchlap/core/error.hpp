#pragma once

#include <stdexcept>

#include "torchlap/export.hpp"

namespace torchlap {

/// The base of torchlap's own exceptions.
class TORCHLAP_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Bad usage or a bad file. The command reports it and exits with status 2.
class TORCHLAP_API InputError : public Error {
 public:
  using Error::Error;
};

/// A backend, kernel or pipeline cannot do what was asked here. The cell is `skipped`, with the
/// message as its reason.
class TORCHLAP_API Unsupported : public Error {
 public:
  using Error::Error;
};

/// The user asked a study to stop, as with Ctrl-C. `measure` throws it.
class TORCHLAP_API Stopped : public Error {
 public:
  /// Its message is "the study was stopped".
  Stopped() : Error("the study was stopped") {}
};

}  // namespace torchlap
