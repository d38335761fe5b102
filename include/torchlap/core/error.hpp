#pragma once

#include <stdexcept>

namespace torchlap {

/// The base of every exception that torchlap throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Bad usage or a bad file. The command reports it and exits with status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

/// A backend, kernel or pipeline cannot do what was asked here. The cell is `skipped`, with the
/// message as its reason.
class Unsupported : public Error {
 public:
  using Error::Error;
};

}  // namespace torchlap
