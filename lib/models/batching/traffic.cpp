#include "models/batching/traffic.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "torchlap/core/error.hpp"

namespace torchlap::models {
namespace {

constexpr std::int64_t kDefaultSamples = 100;
constexpr std::int64_t kDefaultLongestOutput = 64;
constexpr std::int64_t kMaxSequences = 1'000'000;
constexpr std::int64_t kSystemPrompts = 4;

/// From an eighth of `longest` up to it, evenly on a log scale: many short and a few long.
std::int64_t mixed_length(std::int64_t longest, std::mt19937_64& random) {
  const double share = std::pow(8.0, -std::ldexp(static_cast<double>(random() >> 11U), -53));
  return std::max<std::int64_t>(1, std::llround(static_cast<double>(longest) * share));
}

void require_valid_traffic(const Traffic& traffic) {
  const std::int64_t samples = traffic.samples.value_or(kDefaultSamples);
  if (samples < 1 || traffic.return_sequences < 1 ||
      samples > kMaxSequences / traffic.return_sequences) {
    throw InputError(
        fmt::format("cannot serve {} requests of {} sequences each: the total must be from 1 to {}",
                    samples, traffic.return_sequences, kMaxSequences));
  }
  if (traffic.prompt_length < 1 || traffic.max_new_tokens.value_or(1) < 1) {
    throw InputError("a request needs at least one prompt token and one new token");
  }
  for (const double value : {traffic.request_rate.value_or(1), traffic.burstiness}) {
    if (std::isnan(value) || value <= 0) {
      throw InputError(
          fmt::format("the request rate and the burstiness must be above 0, not {}", value));
    }
  }
}

void set_arrivals(const Traffic& traffic, std::vector<Request>& requests, std::mt19937_64& random) {
  if (!traffic.request_rate || std::isinf(*traffic.request_rate)) {
    return;
  }
  const double shape = traffic.burstiness;
  std::vector<double> times(requests.size());
  for (std::size_t index = 1; index < times.size(); ++index) {
    const double gap = std::isinf(shape) ? 1 : std::gamma_distribution(shape, 1 / shape)(random);
    times[index] = times[index - 1] + gap;
  }
  // The drawn gaps are scaled, as vLLM scales them, so that every seed offers the rate asked for.
  const Seconds span(static_cast<double>(times.size() - 1) / *traffic.request_rate);
  if (std::isnormal(times.back())) {  // a tiny shape can make every gap 0
    for (std::size_t index = 1; index < times.size(); ++index) {
      requests[index].arrival = span * (times[index] / times.back());
    }
  }
  requests.back().arrival = span;
}

/// Makes the requests one by one, within the model's context.
class RequestMaker {
 public:
  RequestMaker(const Traffic& traffic, const LanguageModel& model, std::mt19937_64& random)
      : traffic_(traffic),
        model_(model),
        random_(random),
        context_(model.config().context),
        words_(model.passage(512)) {}

  /// Its tokens are drawn one by one, so that no two prompts begin alike by accident.
  Request mixed(std::int64_t index) {
    Tokens prompt = prefix(index);
    const std::int64_t room = context_ - std::ssize(prompt);
    for (std::int64_t left = mixed_length(std::min(traffic_.prompt_length, room / 2), random_);
         left > 0; --left) {
      prompt.push_back(words_[random_() % words_.size()]);
    }
    return within_context(std::move(prompt), mixed_output());
  }

  std::optional<Request> given(std::int64_t index, const Prompt& given) {
    const Tokens own = model_.encode(given.text);
    Tokens prompt = prefix(index);
    prompt.insert(prompt.end(), own.begin(), own.end());
    if (own.empty() || std::ssize(prompt) >= context_) {
      return std::nullopt;
    }
    const std::int64_t stated = given.output_tokens    ? *given.output_tokens
                                : given.answer.empty() ? 0
                                                       : std::ssize(model_.encode(given.answer));
    return within_context(std::move(prompt), stated > 0 ? stated : mixed_output());
  }

 private:
  Tokens prefix(std::int64_t index) const {
    const std::int64_t which = index % kSystemPrompts;
    return traffic_.add_prefix ? model_.passage(std::min(64 + 24 * which, context_ / 4), 23 * which)
                               : Tokens();
  }

  std::int64_t mixed_output() {
    return mixed_length(traffic_.max_new_tokens.value_or(kDefaultLongestOutput), random_);
  }

  Request within_context(Tokens prompt, std::int64_t output) const {
    const std::int64_t room = std::max<std::int64_t>(1, context_ - std::ssize(prompt));
    const std::int64_t wanted = std::min(output, traffic_.max_new_tokens.value_or(output));
    return {.prompt = std::move(prompt),
            .output_tokens = std::min(wanted, room),
            .cut_tokens = std::max<std::int64_t>(0, wanted - room)};
  }

  const Traffic& traffic_;
  const LanguageModel& model_;
  std::mt19937_64& random_;
  std::int64_t context_;
  Tokens words_;
};

}  // namespace

std::int64_t Requests::longest_prompt() const {
  return std::ssize(std::ranges::max_element(all, {}, [](const Request& request) {
                      return request.prompt.size();
                    })->prompt);
}

std::int64_t Requests::longest_output() const {
  return std::ranges::max_element(all, {}, &Request::output_tokens)->output_tokens;
}

Requests make_requests(const Traffic& traffic, const LanguageModel& model, std::uint64_t seed) {
  require_valid_traffic(traffic);
  std::mt19937_64 random(seed);
  RequestMaker maker(traffic, model, random);
  Requests requests{.all = {}, .returns = traffic.return_sequences};
  std::vector<Request>& all = requests.all;
  const std::int64_t wanted = traffic.samples.value_or(kDefaultSamples);
  while (traffic.prompts.empty() && std::ssize(all) < wanted) {
    all.push_back(maker.mixed(std::ssize(all)));
  }
  for (auto prompt = traffic.prompts.begin();
       prompt != traffic.prompts.end() && std::ssize(all) < wanted; ++prompt) {
    if (auto request = maker.given(std::ssize(all), *prompt)) {
      all.push_back(std::move(*request));
    } else {
      ++requests.passed_over;
    }
  }
  if (all.empty()) {
    throw InputError(
        fmt::format("every prompt is empty or leaves no room to generate within the model's "
                    "context length of {}",
                    model.config().context));
  }
  if (traffic.samples && std::ssize(all) < wanted) {
    throw InputError(
        fmt::format("{} samples were asked for, but there are only {} prompts that fit the model",
                    wanted, all.size()));
  }
  set_arrivals(traffic, all, random);
  return requests;
}

}  // namespace torchlap::models
