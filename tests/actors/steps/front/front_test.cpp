#include <future>

#include "actors/actor_system.hpp"
#include "tests/actors/steps/front/simulation.hpp"

namespace troupe::test::front {
namespace {

TEST(Front, ItsActorsRunOnCafAndStopWithWorkPending) {
  const Scratch folder, scratch;
  spdlog::logger log("front");
  ActorSystem actors;
  FakeRanks ranks;  // Only the actors' one thread touches it.
  const steps::WorkAddress scheduler([&](steps::Work work, auto) {
    if (std::holds_alternative<AdamStep>(work.task) && ranks.passes == 1) ranks.end();
    ranks.take(std::move(work));
    ranks.run_one();
  });
  const steps::Front front(
      {folder / "saves", scratch.path()}, tiny_base(), scheduler, [] { return reply::RanksInfo{}; }, actors,
      [](const std::exception_ptr&) { ADD_FAILURE() << "an actor failed"; }, log);
  const std::unique_ptr<ActorSystem, void (*)(ActorSystem*)> stopper(&actors, [](auto* all) { all->stop(); });
  const auto call = [&](steps::Request asked) {
    const auto answer = std::make_shared<std::promise<steps::Reply>>();
    front.address().send(steps::Call{"local", std::move(asked),
                                     [answer](steps::Reply got) { answer->set_value(std::move(got)); }});
    return answer->get_future().get();
  };
  const auto run = [&](steps::Request asked, std::chrono::milliseconds wait = 30s) {
    const std::string future = std::get<reply::Future>(call(std::move(asked))).id;
    return std::get<reply::Outcome>(call(request::Await{future, wait})).result;
  };

  const std::string session = std::get<reply::Id>(call(request::OpenSession{})).id;
  const std::string model =
      std::get<reply::Id>(*run(request::OpenModel{session, 0, request::NewAdapter{"", {4}, 1}})).id;
  EXPECT_EQ(run(request::UseModel{model, 2, AdamStep{}}, 10ms), nullptr);
  run(request::UseModel{model, 1, pass_of({1, 2, 3})});
  Simulation unbroken(folder);
  EXPECT_EQ(text_of(*run(request::UseModel{model, 2})), unbroken.train(unbroken.open_model()));

  const std::string path =
      std::get<reply::Saved>(*run(request::UseModel{model, 3, request::Save{.name = "a"}})).path;
  const std::string other = std::get<reply::Id>(call(request::OpenSession{})).id;
  const std::string sampler = std::get<reply::Id>(call(request::OpenSampler{other, 0, path})).id;
  call(request::FinishSession{session});
  EXPECT_TRUE(
      std::holds_alternative<reply::Samples>(*run(request::Sample{sampler, 0, request::Prompt{{1}}})));
  EXPECT_TRUE(is_refused(*run(request::UseModel{model, 4}), Cause::not_found, {path}));
  run(request::OpenModel{other, 0, request::SavedAdapter{path}});
  call(request::UseModel{other + ":train:0", 2, AdamStep{}});
}

}  // namespace
}  // namespace troupe::test::front
