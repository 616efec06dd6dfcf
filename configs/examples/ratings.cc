// Learns a number for each user and each item, whose sum is a made-up rating. It runs alone, or as
// the workers of `ms-sched launch --workers 2 -- ./ratings`.
#include <flotilla/client.h>

#include <iostream>
#include <random>

int main() try {
  constexpr size_t kBatch = 64;
  constexpr uint64_t kSteps = 300;
  flotilla::client::Client client;
  const flotilla::client::Rules rules{"{type: adagrad, learning_rate: 0.5}"};
  const auto users = client.table("user", 1, rules);
  const auto items = client.table("item", 1, rules);

  std::vector<uint64_t> user(kBatch);
  std::vector<uint64_t> item(kBatch);
  std::vector<float> taste(kBatch);
  std::vector<float> merit(kBatch);
  std::vector<float> gradient(kBatch);
  float loss = 0;
  for (uint64_t step = client.step(); step < kSteps; ++step) {
    std::mt19937_64 random(step * client.workers() + client.rank());
    for (size_t i = 0; i < kBatch; ++i)
      std::tie(user[i], item[i]) = std::pair(random() % 100, random() % 50);
    client.pull({{users, user, taste}, {items, item, merit}});
    loss = 0;
    for (size_t i = 0; i < kBatch; ++i) {
      const float error = taste[i] + merit[i] - static_cast<float>(user[i] % 3 + item[i] % 2);
      loss += error * error / kBatch;
      gradient[i] = 2 * error / kBatch;
    }
    client.push({{users, user, gradient}, {items, item, gradient}});
  }
  client.save("ratings-state");
  client.close();
  std::cout << "loss " + std::to_string(loss) + "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
