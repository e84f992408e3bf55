#!/usr/bin/env bash
# English to Chinese on Tatoeba's short sentences, on a CPU: a CMLM for a script without spaces.
source "$(dirname "$0")/../common.sh" "$@"

if stage data; then
  download en-zh
  once data mocamp prepare --train "$corpus"/train.{en,zh}.gz --valid "$corpus"/valid.{en,zh}.gz \
    --test "$corpus"/test.{en,zh}.gz --out data
fi

if stage cmlm; then
  train cmlm data 3000 400 --task cmlm --criterion cmlm --arch cmlm_tiny --{encoder,decoder}-layers=2 \
    --max-tokens 1536 --lr 0.005 --lr-scheduler polynomial_decay --validate-interval 3 --save-interval 3
  evaluate cmlm-4-passes cmlm "bleu chrf" --passes 4 --lengths 3  # `score` sees Chinese and picks its tokenizer
fi
