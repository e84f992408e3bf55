#!/usr/bin/env bash
# MoCa on BART-large for the paper's news corpora. NOT RUN AT FULL SIZE.
# DATASET is cnndm, xsum or gigaword. The batches are for 8 GPUs. The README says where each setting comes from.
case ${DATASET:=cnndm} in
  cnndm)
    start=facebook/bart-large-cnn finetune=0 margin=0.001 exponent=2.0 weight=0.08
    decoding='{"beam": 4, "lenpen": 2.0, "min_len": 55, "max_len_b": 140, "no_repeat_ngram_size": 3}' ;;
  xsum)
    start=facebook/bart-large-xsum finetune=0 margin=0.1 exponent=0.6 weight=8
    decoding='{"beam": 6, "lenpen": 0.6, "min_len": 10, "max_len_b": 60, "no_repeat_ngram_size": 3}' ;;
  gigaword)
    start=facebook/bart-large finetune=50000 margin=0.1 exponent=0.6 weight=8
    decoding='{"beam": 4, "lenpen": 0.6, "max_len_b": 32, "no_repeat_ngram_size": 3}' ;;
  *) echo "DATASET must be cnndm, xsum or gigaword" >&2; exit 2 ;;
esac
source "$(dirname "$0")/../common.sh" "$@"

if stage data; then
  download "$DATASET"
  once pretrained mocamp import "${BART:-$start}" --out pretrained
  once data mocamp prepare --train "$corpus/train.jsonl.gz" --valid "$corpus/valid.jsonl.gz" \
    --test "$corpus/test.jsonl.gz" --tokenizer-from pretrained --out data
fi

shared=(--arch bart_large --eval-bleu-args "$decoding" --max-tokens-valid 4096 --save-interval-updates 1000
  --keep-interval-updates 1)

start=pretrained  # the CNN/DailyMail and XSum models are fine-tuned already
if [ $finetune != 0 ]; then
  start=finetuned
  if stage finetune; then
    train finetuned data $finetune 500 --task seq2seq --criterion seq2seq "${shared[@]}" \
      --finetune-from-model pretrained/model.pt --max-tokens 4096 --lr 3e-5 --lr-scheduler polynomial_decay
  fi
fi

if stage moca; then
  train calibrated data 20000 1000 --task moca --criterion moca "${shared[@]}" --finetune-from-model $start/model.pt \
    --batch-size 2 --update-freq "${UPDATE_FREQ:-2}" --lr 2e-5 --moca-metric rouge --moca-momentum 0.99 \
    --moca-candidates 16 --moca-search diverse --moca-margin $margin --moca-length-exponent $exponent \
    --moca-likelihood-weight $weight
  evaluate start $start rouge
  BASELINE=start evaluate calibrated calibrated rouge
fi
