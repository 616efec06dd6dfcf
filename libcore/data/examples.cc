#include "data/examples.h"

#include "data/recipe.h"

namespace flotilla::data {

Examples::Examples(const Recipe& recipe)
    : label_width(recipe.options.tasks.size()),
      dense_width(recipe.dense_width),
      sparse_width(recipe.sparse_width),
      tag_width(recipe.tags.size()),
      has_weights(recipe.weight) {}

void Examples::grow() {
  const size_t capacity = std::max<size_t>(64, 2 * size);
  rows.resize(capacity);
  tags.resize(capacity * tag_width);
  labels.resize(capacity * label_width);
  weights.resize(has_weights ? capacity : 0);
  dense.resize(capacity * dense_width);
  ids.resize(capacity * sparse_width);
  present.resize(capacity * sparse_width);
  item_ends.resize(capacity);
}

void Examples::append(const Examples& from, size_t index) {
  make_room();
  const auto copy = [&](const auto& source, auto& target, size_t width) {
    std::copy_n(source.data() + index * width, width, target.data() + size * width);
  };
  for (size_t i = 0; i < label_width; ++i)
    labels[size * label_width + i] = from.labels[index * label_width + i];
  if (has_weights) weights[size] = from.weights[index];
  copy(from.dense, dense, dense_width);
  copy(from.ids, ids, sparse_width);
  copy(from.present, present, sparse_width);
  copy(from.tags, tags, tag_width);
  if (!from.items.empty()) {
    for (size_t i = from.items_before(index); i < from.item_ends[index]; ++i) {
      items.push_back({static_cast<uint32_t>(size), from.items[i].column, from.items[i].weight});
      item_ids.push_back(from.item_ids[i]);
    }
  }
  close();
}

}  // namespace flotilla::data
