// Elementwise arithmetic, written once. Its gradient is derived, and both become formulas.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/formula.h"

namespace flotilla::graph {

// A value at each element of a matrix. Copies share their terms.
class Expression {
 public:
  struct Term;

  Expression(float constant);
  // The numbers are those of `Operands::sources`.
  static Expression matrix(size_t number);
  static Expression vector(size_t number);
  static Expression scalar();
  static Expression noise(uint32_t salt);
  static Expression apply(backend::Code code, const Expression& a, const Expression& b);

  const Term& term() const { return *term_; }

 private:
  explicit Expression(Term term);

  std::shared_ptr<const Term> term_;
};

Expression operator+(const Expression& a, const Expression& b);
Expression operator-(const Expression& a, const Expression& b);
Expression operator*(const Expression& a, const Expression& b);
Expression operator/(const Expression& a, const Expression& b);
// `value` where `test` is above 0, and otherwise 0.
Expression gate(const Expression& test, const Expression& value);
Expression relu(const Expression& x);
Expression sigmoid(const Expression& x);
Expression tanh(const Expression& x);
Expression exp(const Expression& x);
Expression log(const Expression& x);
Expression sqrt(const Expression& x);

// The gradient of each of `variables`, which are parts of `y`, from that of `y`.
std::vector<Expression> gradients(const Expression& y, const Expression& dy,
                                  std::span<const Expression> variables);

// What goes to the target of its number.
struct Result {
  Expression value;
  bool is_summed = false;
};

// A part of the results that is read from a matrix, and not computed again.
struct Known {
  Expression value;
  size_t matrix = 0;
};

// Unset if it is over the limits of a formula.
std::optional<backend::Formula> try_compile(const std::vector<Result>& results,
                                            const std::optional<Known>& known = std::nullopt);
// For results that are known to be short.
backend::Formula compile(const std::vector<Result>& results);
// The numbers of the matrices that it reads, as bits.
uint32_t matrices_read(const backend::Formula& formula);

}  // namespace flotilla::graph
