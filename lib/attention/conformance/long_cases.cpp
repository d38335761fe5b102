// Sizes at which a narrow index wraps, or a narrow sum stops growing.
#include "attention/conformance/suite_builder.hpp"

namespace torchlap::attention::detail {
namespace {

constexpr std::int64_t kPast16Bits = 70'001;
/// The sides of square masks whose last rows lie past 2^24 and 2^31 elements. They are odd, so that
/// rows start at offsets which a float cannot hold.
constexpr std::int64_t kSidePast24Bits = 4141;
constexpr std::int64_t kSidePast31Bits = 46'601;

CaseSpec& add_narrow(SuiteBuilder& suite, std::int64_t q, std::int64_t kv) {
  CaseSpec& spec = suite.add_single(q, kv);
  spec.dim = suite.smallest_head();
  return spec;
}

CaseSpec& add_causal_square(SuiteBuilder& suite, std::int64_t side) {
  CaseSpec& spec = add_narrow(suite, side, side);
  spec.causal = suite.support.top_left ? Causal::top_left : Causal::bottom_right;
  return spec;
}

void add_square_mask(SuiteBuilder& suite, std::int64_t side) {
  if (suite.dense()) {
    CaseSpec& spec = add_narrow(suite, side, side);
    spec.mask = MaskPattern::random;
    spec.mask_shape = "11qk";
  }
}

}  // namespace

void add_long_cases(SuiteBuilder& suite) {
  CaseSpec& decoding = add_narrow(suite, 1, 4099);
  decoding.batch = 2;
  decoding.heads = 4;
  decoding.group = 2;
  for (const Values values : {Values::offset, Values::huge}) {
    add_narrow(suite, 16, 4200).values = values;
  }
  // The last keys hold the weight, so that a position which is off by one shows.
  for (const std::int64_t window : {0, 4096}) {
    CaseSpec& spec = add_narrow(suite, 40, 4200);
    spec.causal = Causal::bottom_right;
    spec.window = window;
    spec.logits = window > 0 ? Logits::falling : Logits::rising;
  }
  // With normal inputs, the first queries' large outputs would set the tolerance for the last.
  add_causal_square(suite, 1100).values = Values::growing;
  add_causal_square(suite, 2200).logits = Logits::diagonal;
  if (!suite.support.unequal_lengths) {
    add_narrow(suite, 2200, 2200).values = Values::offset;
  }
  add_narrow(suite, 2, kPast16Bits).causal = Causal::bottom_right;
  add_narrow(suite, 1, kPast16Bits).values = Values::offset;
  add_narrow(suite, kPast16Bits, 3).causal = Causal::top_left;

  CaseSpec& sequences = add_narrow(suite, 2, 5);
  sequences.batch = 261;
  CaseSpec& heads = add_narrow(suite, 1, 2);
  heads.batch = suite.dense() ? 513 : 2;
  heads.heads = 130;
  heads.group = suite.support.grouped_heads ? 13 : 1;
}

void add_large_mask_case(SuiteBuilder& suite) { add_square_mask(suite, kSidePast24Bits); }

void add_large_cases(SuiteBuilder& suite) {
  // The offset is a token's in the first, and a sequence's or a block's in the second.
  for (const auto& [batch, length] : {std::pair{1, 300}, {16, 20}}) {
    CaseSpec& spec = suite.add(length, length);
    spec.batch = batch;
    spec.view = View::far;
  }
  add_square_mask(suite, kSidePast31Bits);
}

}  // namespace torchlap::attention::detail
