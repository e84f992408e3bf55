#!/usr/bin/env bash
# Multi30k English-German on a CPU: a CMLM, an autoregressive teacher, and the teacher calibrated by MoCa.
source "$(dirname "$0")/../common.sh" "$@"

if stage data; then
  download multi30k
  once data mocamp prepare --train "$corpus"/train.{en,de}.gz --valid "$corpus"/val.{en,de}.gz \
    --test "$corpus"/test_2016_flickr.{en,de}.gz --vocab-size 4000 --out data
fi

# Both models have 4+4 layers of width 128, and see 6,000 batches of 2,048 tokens at a rate that falls to zero.
schedule=(--max-tokens 2048 --lr 0.004 --lr-scheduler polynomial_decay --validate-interval 2 --save-interval 2)

if stage cmlm; then
  train cmlm data 6000 800 --task cmlm --criterion cmlm --arch cmlm_tiny "${schedule[@]}"
  evaluate cmlm-10-passes cmlm "bleu chrf" --passes 10 --lengths 5
  evaluate cmlm-4-passes cmlm "bleu chrf" --passes 4 --lengths 5
fi

if stage teacher; then
  train teacher data 6000 800 --task seq2seq --criterion seq2seq --arch transformer "${schedule[@]}" \
    --{encoder,decoder}-layers=4 --encoder-embed-dim 128 --encoder-ffn-embed-dim 256 \
    --{encoder,decoder}-attention-heads=4 --{encoder,decoder}-normalize-before --share-all-embeddings --dropout 0.2
  evaluate teacher teacher "bleu chrf"
fi

# The control sees the same batches at the same rates, so any difference comes from the ranking loss.
further=(--arch transformer --finetune-from-model teacher/model.pt --batch-size 32 --batch-size-valid 128 --lr 2e-4
  --lr-scheduler polynomial_decay --dropout 0 --best-checkpoint-metric bleu --save-interval-updates 100)
moca=(--task moca --criterion moca --moca-metric bleu --moca-candidates 8 "${further[@]}")

if stage control; then
  train control data 300 20 --task seq2seq --criterion seq2seq "${further[@]}"
  evaluate control control "bleu chrf"
fi

if stage moca; then
  train calibrated data 300 20 "${moca[@]}"
  BASELINE=control evaluate calibrated calibrated "bleu chrf"
fi

if stage fixed-generator; then  # momentum 1, as in BRIO
  train fixed-generator data 300 20 "${moca[@]}" --moca-momentum 1
  BASELINE=control evaluate fixed-generator fixed-generator "bleu chrf"
fi
