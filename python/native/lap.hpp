#pragma once

#include <thread>
#include <vector>

#include "calls.hpp"
#include "torchlap/timing/lap.hpp"

namespace torchlap::python {

/// Python's `Lap`. Python may keep it for ever, so it leads to the real one only while it is lent.
class LapHandle {
 public:
  /// Needs the GIL. Its end also ends the stages that are still open.
  class Loan {
   public:
    Loan(LapHandle& handle, Lap& lap);
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan();

   private:
    LapHandle& handle_;
  };

  /// Throws Error outside a loan, and on another thread.
  Lap& lap() const;
  /// Returns what `leave` takes.
  std::size_t enter(const std::string& stage);
  void leave(std::size_t depth);

 private:
  Lap* lap_ = nullptr;
  std::thread::id thread_;
  std::vector<std::shared_ptr<Lap::Stage>> stages_;
};

}  // namespace torchlap::python
