#pragma once

#include <cstddef>
#include <map>
#include <string>

namespace stand_in {

/// What device memory holds. Only the bytes that were copied there are kept, and all others are 0.
class Contents {
 public:
  void clear(const char* address, std::size_t size);
  /// Megabytes of weights would change nothing, so a large write stores zeros.
  void write(const char* address, const char* bytes, std::size_t size);
  void read(const char* address, char* bytes, std::size_t size) const;
  void copy(const char* to, const char* from, std::size_t size);

  static constexpr std::size_t kMaxWrite = std::size_t{1} << 20U;

 private:
  /// By address. They never overlap.
  using Pieces = std::map<const char*, std::string>;

  /// The parts of the pieces that lie in the range.
  Pieces within(const char* address, std::size_t size) const;

  Pieces pieces_;
};

}  // namespace stand_in
