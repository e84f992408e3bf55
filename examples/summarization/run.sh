#!/usr/bin/env bash
# MoCa on BART-large and PEGASUS for the paper's news corpora. NOT RUN AT FULL SIZE.
# DATASET is cnndm, xsum or gigaword. The batches are for 8 GPUs. The README says where each setting comes from.
case ${DATASET:=cnndm} in
  cnndm)
    model=facebook/bart-large-cnn arch=bart_large positions=1024 finetune=0 margin=0.001 exponent=2.0 weight=0.08
    beam=4 min_len=55 max_len=140 ;;
  xsum)
    model=${PEGASUS:-google/pegasus-xsum} arch=transformer positions=512 finetune=0 margin=0.1 exponent=0.6 weight=8
    beam=8 min_len=10 max_len=60 ;;
  gigaword)
    model=facebook/bart-large arch=bart_large positions=1024 finetune=50000 margin=0.1 exponent=0.6 weight=8
    beam=4 min_len=1 max_len=32 ;;
  *) echo "DATASET must be cnndm, xsum or gigaword" >&2; exit 2 ;;
esac
[ -z "${BART:-}" ] || model=$BART arch=bart_large
source "$(dirname "$0")/../common.sh" "$@"

# One search, as validation and as `mocamp generate` spell it. The start's own defaults would be another.
validation_search=$(printf '{"beam": %s, "length_penalty": %s, "min_len": %s, "max_len_b": %s, "no_repeat_ngram": 3}' \
  $beam $exponent $min_len $max_len)
test_search=(--beam $beam --length-penalty $exponent --min-len $min_len --max-len-b $max_len --no-repeat-ngram 3)

if stage data; then
  download "$DATASET"
  once pretrained mocamp import "$model" --out pretrained
  once data mocamp prepare --train "$corpus/train.jsonl.gz" --valid "$corpus/valid.jsonl.gz" \
    --test "$corpus/test.jsonl.gz" --tokenizer-from pretrained --max-{source,target}-positions=$positions --out data
fi

shared=(--arch $arch --eval-bleu-args "$validation_search" --save-interval-updates 1000 --keep-interval-updates 1)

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
    --batch-size 2 --update-freq "${UPDATE_FREQ:-2}" --lr 2e-5 --lr-scheduler inverse_sqrt --dropout 0.1 \
    --moca-metric rouge --moca-momentum 0.99 --moca-candidates 16 --moca-search diverse --moca-margin $margin \
    --moca-length-exponent $exponent --moca-likelihood-weight $weight
  evaluate start $start rouge "${test_search[@]}"
  BASELINE=start evaluate calibrated calibrated rouge "${test_search[@]}"
fi
