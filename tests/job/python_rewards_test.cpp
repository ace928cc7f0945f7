// Reward functions in Python: what they get, what they may return, and how they fail.
#include <csignal>
#include <random>

#include "tests/job/scored_jobs.hpp"

namespace troupe::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsNan;
using testing::Not;

class PythonFunctions : public ScoredJobs {
 protected:
  Flags functions(const std::string& source, const std::string& paths = "mine.f") {
    // Python would take a cached module of the same size and second for the new one.
    request_.environment.set("PYTHONDONTWRITEBYTECODE", "1");
    scratch_.write("mine.py", "import asyncio, ctypes, functools, os, random, sys, time\n" + source + "\n");
    return {{"reward_funcs", paths}, {"reward_funcs_dir", scratch_.path()}};
  }

  // The body is on line 3.
  std::string failure_in(const std::string& body, const std::string& kind = "def", const Flags& flags = {}) {
    start(functions(kind + " f(**_):\n  " + body) | flags);
    return failure_of(query_of({"a", "b"}));
  }
};

TEST_F(PythonFunctions, GetWhatTrlGivesThem) {
  start(functions(R"(
def f(*, log_extra, log_metric, trainer_state, **columns):
  state = [trainer_state.global_step, trainer_state.max_steps, trainer_state.epoch]
  log_extra("seen", [columns, [state, os.path.exists("mine.py"), float("nan")]])
  log_metric("mean", 1)
  log_metric("mean", 4)
  log_extra("short", [1])
  return [0.1, None])"));
  const Json chat = Json::parse(R"([{"role": "user", "content": "é?"}])");
  const RewardAnswer answer =
      score({{{Json{{"prompt", chat}, {"level", 3}, {"completion", "x"}}.dump(), {5, 6}, "ü\n"},
              {R"({"prompt": "p", "tags": ["a"]})", {}, "\xE2"}},
             7,
             9,
             0.5});
  EXPECT_THAT(answer.rewards, ElementsAre(ElementsAre(0.1, IsNan())));
  EXPECT_EQ(answer.metrics, (NamedMetrics{{"mean", 2.5}}));
  EXPECT_EQ(nlohmann::json::parse(answer.extras.at(0)), nlohmann::json::parse(R"({"seen": {
    "prompts": [[{"role": "user", "content": "é?"}], "p"], "level": [3, null], "tags": [null, ["a"]],
    "completions": [[{"role": "assistant", "content": "ü\n"}], "\ufffd"], "completion_ids": [[5, 6], []]}})"));
  EXPECT_EQ(answer.extras.at(1), R"({"seen":[[7,9,0.5],true,null]})");
  EXPECT_THAT(said_, HasSubstr("mine.f gave log_extra 1 values for 2 completions"));
}

TEST_F(PythonFunctions, AreNamedAsInTrlAndMayReturnAnyNumbers) {
  request_.rewards = {{"f", [](const RewardQuery&) { return std::vector{8.0, 9.0}; }}};
  start(functions(R"(
class Scalar:
  def __float__(self): return 2.5
class Judge:
  def __call__(self, **_): return (Scalar(), float("nan"))
def f(scale=1, **_): return (scale * flag for flag in (True, False))
judge, triple = Judge(), functools.partial(f, scale=3))",
                  "mine.f,mine.judge,mine.triple") |
        Flags{{"reward_weights", "1,2,0.5,0"}});
  EXPECT_THAT(rewards_.source->names(), ElementsAre("f", "Judge", "f_2", "f_3"));
  EXPECT_THAT(rewards_.weights, ElementsAre(1, 2, 0.5, 0));
  EXPECT_THAT(score(query_of({"a", "b"})).rewards, ElementsAre(ElementsAre(1, 0), ElementsAre(2.5, IsNan()),
                                                               ElementsAre(3, 0), ElementsAre(8, 9)));
}

TEST_F(PythonFunctions, ThatAreAsyncRunTogetherInOneLoop) {
  start(functions(R"(
there, back = asyncio.Queue(), asyncio.Queue()
async def ping(**_):
  there.put_nowait(1)
  return [await back.get()]
async def pong(**_):
  back.put_nowait(await there.get() + 1)
  return [5]
def plain(**_): return [asyncio.run(asyncio.sleep(0, 7))])",
                  "mine.ping,mine.plain,mine.pong"));
  for (int turn = 0; turn < 2; ++turn)
    EXPECT_THAT(score(query_of({"a"})).rewards, ElementsAre(ElementsAre(2), ElementsAre(7), ElementsAre(5)));
}

TEST_F(PythonFunctions, GetAnyTextBackUnchangedWhileTheyPrint) {
  start(functions(R"(
def f(completions, log_extra, **_):
  os.write(1, b'{"error": "no"}\n' + b"\xff" * 200000)
  print("to stderr", end="", file=sys.stderr)
  log_extra("text", completions)
  return [len(text.encode()) for text in completions])"));
  std::mt19937 random(3);
  const Words pieces{"\n", "\"", "\\", "é", "😀", std::string(1, '\0'), "\r", "\u2028", std::string(999, 'x')};
  Words texts(40);
  for (std::string& text : texts) {
    for (auto count = random() % 300; count > 0; --count) text += pieces[random() % pieces.size()];
  }
  const RewardAnswer answer = score(query_of(texts));
  for (size_t index = 0; index < texts.size(); ++index) {
    EXPECT_EQ(answer.rewards[0].at(index), texts[index].size());
    EXPECT_EQ(Json::parse(answer.extras.at(index)).at("text"), texts[index]);
  }
  EXPECT_THAT(said_, AllOf(HasSubstr("reward: {\"error\": \"no\"}\n"), HasSubstr("to stderr\n")));
}

TEST_F(PythonFunctions, CannotFloodTheLogAndMayTidyUp) {
  start(functions(
      "import atexit\natexit.register(print, 'bye')\ndef f(**_): print('x' * 9000000); return [1]"));
  score(query_of({"a"}));
  rewards_ = {};
  EXPECT_LT(said_.size(), 5'000'000);
  EXPECT_THAT(said_.substr(said_.size() - 200), AllOf(HasSubstr("printed 9000001 bytes"), HasSubstr("bye")));
}

TEST_F(PythonFunctions, DrawTheSameNumbersInAResumedRun) {
  const Flags job = functions("def f(**_): return [random.random(), hash('text') % 1000]");
  const RewardQuery first = query_of({"a", "b"});
  RewardQuery second = first;
  second.steps_done = 1;
  start(job);
  const auto before = score(first).rewards;
  const auto unbroken = score(second).rewards;
  EXPECT_NE(before, unbroken);
  start(job);
  EXPECT_EQ(score(second).rewards, unbroken);
  start(job | Flags{{"seed", "1"}});
  EXPECT_NE(score(second).rewards, unbroken);
}

TEST_F(PythonFunctions, ThatFailAreNamedWithTheirLine) {
  for (const auto& [body, words] : Flags{{"return 1 / 0", "raised ZeroDivisionError"},
                                         {"sys.exit(0)", "raised SystemExit"},
                                         {"ctypes.string_at(0)", "killed by SIGSEGV"}}) {
    for (const char* kind : {"def", "async def"}) {
      EXPECT_THAT(failure_in(body, kind), AllOf(HasSubstr("the reward function mine.f"), HasSubstr(words),
                                                HasSubstr("mine.py\", line 3"), Not(HasSubstr("<troupe>"))));
    }
  }
  // The child keeps the socket open.
  EXPECT_THAT(failure_in("os.fork() or time.sleep(999); print('gone'); os._exit(3)"),
              HasSubstr("mine.f ended its process, which exited with status 3, after printing: gone"));
}

TEST_F(PythonFunctions, MustReturnAFiniteNumberForEachCompletion) {
  start(functions("def f(completions, **_): return eval(completions[0])"));
  for (const auto& [result, words] : Flags{{"[1]", "1 rewards"},
                                           {"None", "None"},
                                           {"0.5", "0.5"},
                                           {"{0: 1, 1: 1}", "{0: 1, 1: 1}"},
                                           {"[1, '1']", "'1' at index 1"},
                                           {"[[1], [1]]", "[1] at index 0"},
                                           {"[1, -1e999]", "-inf at index 1"}})
    EXPECT_THAT(failure_of(query_of({result, ""})),
                HasSubstr("mine.f returned " + words + "; return a list"));
  EXPECT_THAT(score(query_of({"[1, 2]", ""})).rewards, ElementsAre(ElementsAre(1, 2)));
}

TEST_F(PythonFunctions, ThatHangAreShownWhereTheyAre) {
  const Flags impatient{{"reward_timeout", "1"}};
  const auto is_told = AllOf(HasSubstr("mine.f took more than 1 seconds"), HasSubstr("mine.py\", line 3"));
  // This holds the interpreter's lock.
  EXPECT_THAT(failure_in("sum(range(10**15))", "def", impatient), is_told);
  EXPECT_THAT(failure_in("await asyncio.sleep(999)", "async def", impatient), is_told);
}

TEST_F(PythonFunctions, AreEndedByAStop) {
  start(functions("def f(**_): print(os.getpid()); time.sleep(999)"));
  on_line_ = [&] { stop_.request_stop(); };
  EXPECT_THROW(score(query_of({"a"}), stop_.get_token()), JobStopped);
  EXPECT_TRUE(ends(std::stoi(said_.substr(std::string("reward: ").size()))));
}

TEST_F(PythonFunctions, DieWithAJobThatIsKilledAndSoDoTheirChildren) {
  const Flags job = functions(R"(
child = os.fork() or time.sleep(999)
print("ids", os.getpid(), child, "ready")
sum(range(10**15)))");
  std::string rows;
  for (int row = 0; row < 8; ++row) rows += "{\"prompt\": \"Hello\"}\n";
  Running running(
      command("grpo", job | Flags{{"model_name_or_path", fixture("../../examples/alpaca_lora/model")},
                                  {"dataset_name", scratch_.write("rows.jsonl", rows)},
                                  {"output_dir", scratch_ / "out"},
                                  {"max_completion_length", "4"},
                                  {"use_cpu", "true"}}));
  const std::string messages = running.await_message(" ready");
  std::istringstream ids(messages.substr(messages.find("reward: ids") + std::string("reward: ids").size()));
  ::kill(running.id(), SIGKILL);
  pid_t host = 0;
  pid_t child = 0;
  ASSERT_TRUE(ids >> host >> child);
  EXPECT_TRUE(ends(host));
  EXPECT_TRUE(ends(child));
}

TEST_F(PythonFunctions, ThatCannotBeImportedAreRefused) {
  EXPECT_THAT(refusal_of(functions("", "mine.g")), HasSubstr("mine.py has no function named g"));
  EXPECT_THAT(refusal_of(functions("", "yours.f")), HasSubstr("needs the module yours"));
  EXPECT_THAT(refusal_of(functions("import absent")), AllOf(HasSubstr("'absent'"), HasSubstr("line 2")));
  EXPECT_THAT(refusal_of(functions("def f(:")), HasSubstr("the import of mine.f raised SyntaxError"));
  EXPECT_THAT(refusal_of(functions("os._exit(4)")), HasSubstr("exited with status 4"));
  EXPECT_THAT(refusal_of(functions("", "accuracy")), HasSubstr("accuracy_reward"));
  EXPECT_THAT(refusal_of(functions("") | Flags{{"reward_funcs_dir", scratch_ / "none"}}),
              HasSubstr("is no folder"));
  EXPECT_THAT(refusal_of(functions("") | Flags{{"reward_weights", "1,2"}}), HasSubstr("reward_weights"));
  EXPECT_THAT(refusal_of({}), HasSubstr("reward_funcs"));
  request_.environment.set("PATH", scratch_.path());
  EXPECT_THAT(refusal_of(functions("")), HasSubstr("no python3 on PATH"));
}

TEST_F(PythonFunctions, BuiltInJudgeFormatAndLength) {
  start({{"reward_funcs", "think_format_reward,get_soft_overlong_punishment"}});
  EXPECT_THAT(said_, HasSubstr("get_soft_overlong_punishment is always 0"));
  EXPECT_THAT(rewards_.source->names(),
              ElementsAre("think_format_reward", "soft_overlong_punishment_reward"));
  const RewardQuery formats =
      query_of({"<think>\na</think>\nb", " <think></think>", "<think>a", "<think></think><think>"},
               Json::parse(R"({"prompt": [{"role": "user", "content": "?"}]})"));
  EXPECT_THAT(score(formats).rewards[0], ElementsAre(1, 0, 0, 0));
  const RewardQuery lengths = query_of(
      {std::string(1024, 'a'), std::string(1088, 'a'), std::string(1280, 'a'), std::string(2000, 'a')});
  EXPECT_THAT(score(lengths).rewards[1], ElementsAre(0, -0.25, -1, -1));
}

TEST_F(PythonFunctions, BuiltInAskMathVerifyAboutTheAnswer) {
  const Flags job = functions("", "accuracy_reward,reasoning_accuracy_reward");
  scratch_.write("math_verify.py", "raise ModuleNotFoundError(name='math_verify')");
  EXPECT_THAT(refusal_of(job), HasSubstr("pip install math-verify"));

  scratch_.write("latex2sympy2_extended.py", "NormalizationConfig = dict");
  scratch_.write("math_verify.py", R"(
LatexExtractionConfig = dict
def parse(text, *_, **__): return [letter for letter in text if letter.isdigit()][:1]
def verify(expected, found, **_): return expected == found)");
  start(job);
  const RewardAnswer answer =
      score(query_of({"7", "3</think>3</think>7"}, {{"prompt", "?"}, {"solution", 7}}));
  EXPECT_THAT(answer.rewards, ElementsAre(ElementsAre(1, 0), ElementsAre(0, 1)));
  EXPECT_EQ(Json::parse(answer.extras.at(1)).at("answer_parsed"), "['7']");
  EXPECT_THAT(score(query_of({"7"}, {{"prompt", "?"}, {"solution", "none"}})).rewards[0],
              ElementsAre(IsNan()));
}

}  // namespace
}  // namespace troupe::test
