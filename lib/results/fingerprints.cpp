#include "results/fingerprints.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/strings.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

/// Above that of fp32, and below that of fp16.
constexpr double kHalfPrecisionTolerance = 0.01;

std::optional<std::string> change_in(const OutputFingerprint& earlier,
                                     const OutputFingerprint& later, double noise) {
  if (earlier.type != later.type || earlier.sketch.size() != later.sketch.size()) {
    return fmt::format("is {}, and was {}", later.type, earlier.type);
  }
  if (earlier.digest != later.digest) {
    return "holds other values";
  }
  double squares = 0;
  for (std::size_t i = 0; i < earlier.sketch.size(); ++i) {
    squares += std::pow(earlier.sketch[i] - later.sketch[i], 2);
  }
  // The sizes bound the distance from below, and unlike the sketches they have no sampling error.
  const double distance = std::max(std::sqrt(squares), std::abs(earlier.size - later.size));
  if (distance <= earlier.tolerance * earlier.size || std::max(earlier.size, later.size) < noise) {
    return std::nullopt;
  }
  return fmt::format("has changed by about {:.2g}%, and rounding explains {:.2g}%",
                     100 * distance / std::max(earlier.size, later.size), 100 * earlier.tolerance);
}

}  // namespace

Json to_json(const Fingerprints& fingerprints) {
  Json object = Json::object();
  for (const auto& [name, fingerprint] : fingerprints) {
    Json& stored =
        object[name] = {{"type", fingerprint.type}, {"tolerance", fingerprint.tolerance}};
    if (fingerprint.sketch.empty()) {
      stored["digest"] = fingerprint.digest;
    } else {
      // As text, so that it takes one line of a file that people read and commit.
      stored["size"] = fingerprint.size;
      stored["sketch"] = fmt::format("{}", fmt::join(fingerprint.sketch, " "));
    }
  }
  return object;
}

Fingerprints fingerprints_from_json(const Json& object) {
  Fingerprints fingerprints;
  for (const auto& [name, stored] : object.get_ref<const Json::object_t&>()) {
    OutputFingerprint& fingerprint = fingerprints[name] = {.type = stored.at("type"),
                                                           .size = stored.value("size", 0.0),
                                                           .digest = stored.value("digest", ""),
                                                           .tolerance = stored.at("tolerance")};
    for (const std::string& word : words(stored.value("sketch", ""))) {
      const std::optional<double> value = parse_real(word);
      if (!value || !std::isfinite(*value)) {
        throw InputError(fmt::format("the sketch of the output '{}' must be numbers", name));
      }
      fingerprint.sketch.push_back(*value);
    }
  }
  return fingerprints;
}

std::string rounding_machine(const Results& results) {
  return fmt::format("{}, libtorch {}", results.environment.get("device_name", "?"),
                     results.environment.get("libtorch", "?"));
}

bool rest_on_near_ties(const Fingerprints& fingerprints) {
  return std::ranges::any_of(fingerprints, [](const Fingerprints::value_type& output) {
    return output.second.sketch.empty() && output.second.tolerance > kHalfPrecisionTolerance;
  });
}

bool may_differ_by_near_tie(const Fingerprints& earlier, const Fingerprints& later) {
  const auto name_and_dtype = [](const Fingerprints::value_type& output) {
    return std::pair(output.first, output.second.type.substr(0, output.second.type.find('[')));
  };
  return rest_on_near_ties(earlier) &&
         std::ranges::equal(earlier, later, {}, name_and_dtype, name_and_dtype);
}

std::optional<std::string> output_change(const Fingerprints& earlier, const Fingerprints& later) {
  if (later.empty() && !earlier.empty()) {
    return "the run has no outputs that are checked and the same from call to call";
  }
  // An output that is zero but for rounding, such as the gradient of the keys' bias, has no value
  // of its own to keep.
  constexpr double kNoiseShare = 1e-7;
  double noise = 0;
  for (const auto& [name, fingerprint] : earlier) {
    noise = std::max(noise, kNoiseShare * fingerprint.size);
  }
  for (const auto& [name, fingerprint] : earlier) {
    const auto now = later.find(name);
    if (const auto change =
            now == later.end() ? "is gone" : change_in(fingerprint, now->second, noise)) {
      return fmt::format("'{}' {}", name, *change);
    }
  }
  return std::nullopt;
}

}  // namespace torchlap::detail
