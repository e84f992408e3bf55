#!/usr/bin/env bash
# English to Chinese and back on Tatoeba's short sentences, on a CPU: parallel models for a script without spaces.
source "$(dirname "$0")/../common.sh" "$@"

if stage data; then
  download en-zh
fi

for pair in en-zh zh-en; do
  from=${pair%-*} to=${pair#*-}
  test_source=$corpus/test.$from.gz test_reference=$corpus/test.$to.gz  # `score` sees Chinese and picks its tokenizer
  if stage "student-$pair"; then
    drive "student-$pair" train "$corpus"/train.{"$from","$to"}.gz --valid "$corpus"/valid.{"$from","$to"}.gz
    evaluate "teacher-$pair" "student-$pair.work/teacher" "bleu chrf"
    BASELINE=teacher-$pair evaluate "student-$pair" "student-$pair" "bleu chrf" --fast
  fi
done

if stage cmlm; then
  test_source=$corpus/test.en.gz test_reference=$corpus/test.zh.gz
  once data mocamp prepare --train "$corpus"/train.{en,zh}.gz --valid "$corpus"/valid.{en,zh}.gz --out data
  train cmlm data 3000 400 --task cmlm --arch cmlm_tiny --{encoder,decoder}-layers=2 --max-tokens 1536 --lr 0.005 \
    --lr-scheduler polynomial_decay --validate-interval 3 --save-interval 3
  evaluate cmlm-4-passes cmlm "bleu chrf" --passes 4 --lengths 3
fi
