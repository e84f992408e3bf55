#!/usr/bin/env bash
# English to Chinese and back on Tatoeba's short sentences, on a CPU: parallel models for a script without spaces.
source "$(dirname "$0")/../common.sh" "$@"

prepare() {  # SOURCE TARGET OUT
  once "$3" mocamp prepare --train "$corpus"/train.{"$1","$2"}.gz --valid "$corpus"/valid.{"$1","$2"}.gz \
    --test "$corpus"/test.{"$1","$2"}.gz --out "$3"
}

if stage data; then
  download en-zh
  prepare en zh data
  prepare zh en data-zh-en
fi

# The teachers and the CMLM have 2+2 layers of width 128, and the students 3+3.
# `score` sees Chinese and picks its tokenizer.
schedule=(--{encoder,decoder}-layers=2 --max-tokens 1536 --lr 0.005 --lr-scheduler polynomial_decay)

for pair in en-zh zh-en; do
  data=data-$pair
  data=${data%-en-zh}
  if stage "teacher-$pair"; then
    train "teacher-$pair" "$data" 2000 400 --task seq2seq --arch transformer "${schedule[@]}" --dropout 0.2 \
      --encoder-embed-dim 128 --encoder-ffn-embed-dim 256 --{encoder,decoder}-attention-heads=4 \
      --{encoder,decoder}-normalize-before --share-all-embeddings --validate-interval 3 --save-interval 3
    TEST=$data evaluate "teacher-$pair" "teacher-$pair" "bleu chrf"
  fi
  if stage "student-$pair"; then
    once "spliced.${pair%-*}" python "$examples/splice.py" "$corpus/train.${pair%-*}.gz" "spliced.${pair%-*}" 8
    once "distilled-$pair" mocamp distill "$data" --teacher "teacher-$pair" --extra "spliced.${pair%-*}" --out "distilled-$pair"
    train_student "student-$pair" "teacher-$pair" "distilled-$pair" "$data" 5000 --max-tokens 1536 \
      --{encoder,decoder}-layers=3
    TEST=$data BASELINE=teacher-$pair evaluate "student-$pair" "student-$pair" "bleu chrf" --fast
  fi
done

if stage cmlm; then
  train cmlm data 3000 400 --task cmlm --arch cmlm_tiny "${schedule[@]}" --validate-interval 3 --save-interval 3
  evaluate cmlm-4-passes cmlm "bleu chrf" --passes 4 --lengths 3
fi
