#include <fmt/format.h>

#include "core/files.hpp"
#include "core/strings.hpp"
#include "pipelines/cases/case.hpp"
#include "pipelines/mutations.hpp"
#include "support/catch.hpp"
#include "torchlap/attention/conformance.hpp"

namespace torchlap::detail {
namespace {

const std::string kAttentionLine = "attention batch=2 heads=8 q=4 kv=40 dim=64";
const std::string kWeightLine =
    "grouped_conv_bwd_weight 1 1 0 1 0 1 2 32 256 256 512 3 3 28 28 1 1 1 1 1 0 0 0 1";

std::vector<std::string> case_names(const std::string& text) {
  std::vector<std::string> names;
  for (const Workload& workload : parse_cases(text, "cases.txt")) {
    names.push_back(workload.name);
  }
  return names;
}

TEST_CASE("comma lists expand to their product, and equal cases are kept once") {
  CHECK(case_names("attention batch=1,2 heads=8 q=4 kv=4 dim=64 causal=0,true\n"
                   "ATTENTION dim=64 kv=4 q=4 heads=8 kv_heads=8 batch=2 lengths=4:4") ==
        std::vector<std::string>{"attention batch=1 heads=8 q=4 kv=4 dim=64",
                                 "attention batch=1 heads=8 q=4 kv=4 dim=64 causal=bottom_right",
                                 "attention batch=2 heads=8 q=4 kv=4 dim=64",
                                 "attention batch=2 heads=8 q=4 kv=4 dim=64 causal=bottom_right"});
}

TEST_CASE("a captured line reads back as it is") {
  const std::string line =
      "attention batch=2 heads=8 kv_heads=2 q=3 kv=40 dim=64 causal=top_left dtype=fp32 "
      "lengths=40:17 q_lengths=1:3 page=32";
  CHECK(case_names(line) == std::vector{line});
  CHECK(std::get<CaseSpec>(parse_case(kAttentionLine + " lengths=40:17")).queries_of(1) == 4);
  CHECK(std::get<CaseSpec>(parse_case("attention batch=2 heads=1 q=9 kv=9 dim=8 lengths=9:5"))
            .queries_of(1) == 5);
}

TEST_CASE("padding and the features read back as they are") {
  const std::string line = kAttentionLine +
                           " softcap=30 sinks=1 log_sum_exp=1 mask=given mask_type=lowest "
                           "mask_shape=b1qk padding=0-3/9-12:none q_padding=none:1-1";
  CHECK(case_names(line + "  # lost: nothing") == std::vector{line});
}

TEST_CASE("a saved call's path keeps its letters, and counts from the case file's folder") {
  const auto cases =
      parse_cases("My Calls/a,b.safetensors # why\n# old.safetensors", "runs/cases.txt");
  REQUIRE(cases.size() == 1);
  CHECK(std::get<CaseSpec>(parse_case(cases[0].name)).file == "runs/My Calls/a,b.safetensors");
}

TEST_CASE("every line that conformance prints is a line of a case file") {
  for (const auto layout : {attention::Layout::bhsd, attention::Layout::paged}) {
    for (const std::string& line : attention::conformance_cases(layout)) {
      CHECK(to_line(std::get<CaseSpec>(parse_case(case_names(line).at(0)))) == line);
    }
  }
}

TEST_CASE("headers, comments and the way that a file was saved change nothing") {
  const std::string before = GENERATE("", "\xEF\xBB\xBF", "Attention cases\r\n\r\n",
                                      "# note\nop dtype layout verify\n", "// note\n\t");
  CHECK(case_names(before + kAttentionLine + " # why\r\n./bin/ckProfiler\t" + kWeightLine) ==
        std::vector{kAttentionLine, kWeightLine});
}

TEST_CASE("a ckProfiler line gives its problem") {
  const auto conv = std::get<ConvolutionCase>(parse_case(kWeightLine));
  CHECK(conv.dtype == "fp16");
  CHECK(conv.channels_last());
  CHECK(conv.output() == Sizes{27, 26});
  CHECK(conv.flops() == 2.0 * 32 * 256 * 256 * 512 * 27 * 26 * 9);
  CHECK_FALSE(parse_cases(kWeightLine, "cases.txt").front().check);

  const auto line = [](const std::string& start, const std::string& end = "") {
    return std::get<ConvolutionCase>(
        parse_case(fmt::format("grouped_conv_{} 1 1 0 1 1 1 2 3 4 3 9 1 1 0 0 {}", start, end)));
  };
  CHECK(line("fwd 2 1 0").dtype == "bf16");
  CHECK(line("bwd_weight 2 0", "1").dtype.empty());
  CHECK(line("bwd_weight 5 0", "1").dtype == "bf16");
  CHECK_FALSE(line("bwd_weight 0 0", "1").channels_last());
  CHECK_FALSE(line("bwd_data 0 2").channels_last());
  CHECK(line("bwd_weight 0 2", "-1").channels_last());
  CHECK(line("bwd_data 0 1", "all").split_k == kSearchSplitK);
}

TEST_CASE("lines pasted from pages and other tools give their cases") {
  const auto names_in = [](const std::string& file) {
    return case_names(read_bytes("data/inputs/" + file));
  };
  const std::string problem = " 2 2 1 4 4 3 3 12 12 1 1 1 1 1 1 1 1";
  CHECK(names_in("pasted.txt") ==
        std::vector<std::string>{"attention batch=1 heads=2 q=16 kv=16 dim=32"});
  CHECK(case_names("\u200B" + kAttentionLine + "\u3000\n\u00A0") == std::vector{kAttentionLine});
  CHECK_THROWS_WITH(names_in("thousands.txt"),
                    ContainsSubstring("'024' in 'q=1,024' is ambiguous"));
  CHECK(names_in("converter_output.txt") ==
        std::vector{"grouped_conv_fwd 0 3 0 0 2 0 1" + problem,
                    "grouped_conv_bwd_data 0 3 0 2 0 1" + problem + " -1"});
  CHECK(names_in("conv_tile.txt") == std::vector{"grouped_conv_fwd_tile 0 1 0 1 1 0 1" + problem});
  CHECK(names_in("miopen_line.txt") == std::vector{"grouped_conv_fwd 0 3 0 1 2 0 1" + problem});
}

TEST_CASE("the converter's whole output gives its commands, and hides no bad one") {
  const std::string line = "grouped_conv_bwd_weight_tile 0 4 1 2 0 1 1 1 2 3 4 3 9 1 1 0 0 all";
  const std::string output =
      "Ignored args:\n['/opt/rocm/bin/MIOpenDriver', '-m', 'conv']\nckProfiler command:\n"
      "../build/bin/ckProfiler " +
      line +
      " --instance 2\n"
      "input: dim 5, lengths {2, 1, 4, 12, 12}, strides {576, 1152, 144, 12, 1}, of 1 2 3\n"
      "ckProfiler command:\n";
  const std::string as_list =
      fmt::format("['ckProfiler', '{}']\n", join(words(kWeightLine), "', '"));
  CHECK(case_names(output + as_list + "tflops: 3\n" + kAttentionLine) ==
        std::vector{line, kWeightLine, kAttentionLine});
  CHECK(std::get<ConvolutionCase>(parse_case(line)).direction == Direction::backward_weight);
  CHECK_THROWS_WITH(case_names(output + "ckProfiler gemm 1 1"), ContainsSubstring("line 7: "));
  CHECK_THROWS_WITH(case_names(output + as_list + "atention batch=2 q=4"),
                    ContainsSubstring("line 8: "));
}

TEST_CASE("an MIOpenDriver line gives a case for each direction") {
  const std::string problem = " 0 2 0 1 3 2 5 3 4 1 2 3 7 8 9 2 3 4 5 1 2 0 1 2 0 1 2";
  CHECK(
      case_names("MIOpen(HIP): Info [Find] 3 solvers\nMIOpen: Info [Find] done\n"
                 "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver convbfp16 -n 5 -c 8 "
                 "-k 6 -g 2 --spatial_dim 3 --in_d 7 -H 8 -W 9 -@ 1 -y 2 -x 3 -# 2 -u 3 -v 4 "
                 "-^ 5 -j 2 -p 1 -q 2 --in_layout NDHWC -f NDHWC -m conv -V 0 -t 1 # layer 1") ==
      std::vector{"grouped_conv_fwd 2 1 0" + problem, "grouped_conv_bwd_data 2 1" + problem + " -1",
                  "grouped_conv_bwd_weight 5 2" + problem + " -1"});
  CHECK(case_names("MIOpenDriver lines\nMIOpenDriver convfp16 -F 4") ==
        std::vector<std::string>{
            "grouped_conv_bwd_weight 1 4 1 2 0 1 2 1 100 32 3 3 3 32 32 1 1 1 1 0 0 0 0 -1"});
}

TEST_CASE("a bad line is named with its cause") {
  const auto [line, cause] = GENERATE(table<std::string, std::string>({
      {"atention batch=2 heads=8 q=4 kv=4 dim=8", "not 'atention'"},
      {"attention;batch=2;heads=8;q=4;kv=4;dim=8", "a case starts with"},
      {"attention batch=2 heads=8 q=4 kv=4", "dim is missing"},
      {kAttentionLine + " q=5", "q is given twice"},
      {kAttentionLine + " dropout=3", "no 'dropout'"},
      {kAttentionLine + " window=3", "needs causal"},
      {kAttentionLine + " group=2 kv_heads=2", "group times kv_heads"},
      {kAttentionLine + " kv_heads=3", "does not divide"},
      {kAttentionLine + " lengths=40", "batch is 2"},
      {kAttentionLine + " lengths=40:41", "0 to 40, but is '41'"},
      {kAttentionLine + " dtype=fp31", "'fp31'"},
      {kAttentionLine + " page=16,", "page must be"},
      {kAttentionLine + " scale=0,125", "'125' in 'scale=0,125' is ambiguous"},
      {"MIOpenDriver conv -m trans", "mode is 'trans'"},
      {"MIOpenDriver conv -c 8 -g 3", "does not divide"},
      {"MIOpenDriver conv -I NHWC -O NCHW", "out_layout is 'nchw'"},
      {"MIOpenDriver conv -h 8", "'-h' is no flag"},
      {"MIOpenDriver conv -n 1 -H", "'-H' has no value"},
      {"MIOpenDriver bnorm -n 1", "'bnorm'"},
      {kWeightLine + " 1", "takes 24 values, but the line has 25"},
      {kWeightLine.substr(0, kWeightLine.size() - 2), "ends before its splitK"},
      {"grouped_conv_fwd 0 1 0 1 1 0 1 1 1 2 3 4 5 4 1 1 0 0", "larger than the padded input"},
  }));
  CHECK_THROWS_WITH(case_names(line),
                    ContainsSubstring("cases.txt: line 1: ") && ContainsSubstring(cause));
  CHECK_THROWS_WITH(case_names(kAttentionLine + "\n\n" + line), ContainsSubstring("line 3: "));
}

TEST_CASE("ten thousand cases are read, and too many are refused before they are made") {
  std::string list = "1";
  for (int i = 2; i <= 100; ++i) {
    list += fmt::format(",{}", i);
  }
  CHECK(case_names(fmt::format("attention batch=1 heads=1 q={0} kv={0} dim=8", list)).size() ==
        10'000);
  CHECK_THROWS_WITH(
      case_names(fmt::format("attention batch={0} heads={0} q={0} kv={0} dim={0}", list)),
      ContainsSubstring("limit of 100000 cases"));
  CHECK_THROWS_WITH(case_names("# nothing\n"), ContainsSubstring("no line is a case"));
}

TEST_CASE("a damaged case file is refused, or gives lines that read back as themselves") {
  const auto accepted = try_mutations(kAttentionLine + " lengths=3:40 causal=0,1\n" + kWeightLine,
                                      [](const std::string& text) {
                                        for (const std::string& name : case_names(text)) {
                                          REQUIRE(case_names(name) == std::vector{name});
                                        }
                                      });
  CHECK(accepted > 0);
}

}  // namespace
}  // namespace torchlap::detail
