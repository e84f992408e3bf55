#!/usr/bin/env bash
# SAMSum: fine-tune BART, then calibrate it with MoCa beside a control that goes on with likelihood training.
# The default is a subset for a CPU. FULL=1 uses the whole corpus, and wants a GPU.
source "$(dirname "$0")/../common.sh" "$@"

if [ -n "${FULL:-}" ]; then
  model=${BART:-facebook/bart-large} batch=16 finetune_updates=5000 finetune_lr=3e-5
  moca_batch=4 moca_updates=3000 moca_lr=1e-5 candidates=16 every=500
else
  model=${BART:-facebook/bart-base} batch=16 finetune_updates=75 finetune_lr=7e-5
  moca_batch=8 moca_updates=120 moca_lr=3e-5 candidates=8 every=60
fi

if stage data; then
  download samsum
  once pretrained mocamp import "$model" --out pretrained
  splits=()
  for split in train:1600 valid:300 test:1000; do
    file=$corpus/${split%:*}.jsonl.gz
    if [ -z "${FULL:-}" ]; then
      python "$examples/samsum/subset.py" "$file" "${split#*:}" > "subset-${split%:*}.jsonl"
      file=subset-${split%:*}.jsonl
    fi
    splits+=("--${split%:*}" "$file")
  done
  once data mocamp prepare "${splits[@]}" --tokenizer-from pretrained --max-source-positions 512 --out data
fi

shared=(--arch bart_base --lr-scheduler polynomial_decay --max-tokens-valid 2048
  --eval-bleu-args '{"beam": 4, "max_len_b": 80}')

if stage finetune; then
  train finetuned data $finetune_updates 8 --task seq2seq --criterion seq2seq "${shared[@]}" \
    --finetune-from-model pretrained/model.pt --batch-size $batch --lr $finetune_lr
fi

# The control sees the same batches at the same rates, so any difference comes from the ranking loss.
further=("${shared[@]}" --finetune-from-model finetuned/model.pt --batch-size $moca_batch --lr $moca_lr --seed 2
  --save-interval-updates $every --keep-interval-updates 1 --best-checkpoint-metric rouge)

if stage control; then
  train control data $moca_updates 4 --task seq2seq --criterion seq2seq "${further[@]}"
  evaluate control control rouge
fi

if stage moca; then
  train calibrated data $moca_updates 4 --task moca --criterion moca "${further[@]}" --moca-metric rouge \
    --moca-candidates $candidates
  BASELINE=control evaluate calibrated calibrated rouge
fi
