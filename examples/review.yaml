# A writer and a critic take turns, and then a person decides: perdure chat examples/review.yaml
# It runs offline. For real answers, add --model openai:gpt-4.1-mini

agents:
  writer:
    model: demo
    instructions: Write one short paragraph. Follow the feedback, if there is any.
  critic:
    model: demo
    instructions: Reply APPROVED if the text is good. Otherwise say what to change.

workflows:
  review:
    inputs: {topic: str}
    state: {feedback: none yet}
    result: draft
    flow:
      sequence:
        - loop:
            - step: writer
              prompt: "Topic: {topic}\nFeedback: {feedback}"
              remember: true
              output_key: draft
            - step: critic
              inputs: [draft]
              output_key: feedback
          until: {key: feedback, contains: APPROVED}
          test_at_end: true
          max_iterations: 2
        - human: "{draft}\n\nSay yes to accept this, or say what to change."
          output_key: verdict
        - conditional:
            - when: {key: verdict, not_equals: yes, ignore_case: true}
              then:
                step: writer
                prompt: "Change it: {verdict}"
                remember: true
                output_key: draft
