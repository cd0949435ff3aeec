// Thrust, which allocates and frees its own working memory inside each call.
#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

#include "steps.hpp"

void sort_and_scan(Steps& steps) {
  const thrust::device_ptr<unsigned> words(steps.words);
  thrust::device_vector<unsigned> sorted(words, words + word_count);
  steps.park();
  thrust::sort(sorted.begin(), sorted.end());
  steps.park();
  thrust::inclusive_scan(sorted.begin(), sorted.end(), words);
}

int main(int argc, char** argv) { return run_feature(argc, argv, {{"sort_and_scan", sort_and_scan}}); }
