// The search's times are typed in the reader's zone, as they are shown. The address holds each with its offset, so a
// link means the same to a reader elsewhere.
"use strict";

{
  const two = (number) => String(Number(number ?? 0)).padStart(2, "0");
  const TYPED = /^(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[ Tt_]+(\d\d?):(\d\d)(?::(\d\d)(\.\d+)?)?)?$/;
  const fields = [...document.querySelectorAll("input[data-at]")];

  const withOffset = (text) => {
    const found = TYPED.exec(text.trim());
    if (!found) return text;
    const [, year, month, day, hour = 0, minute = 0, second, fraction = ""] = found;
    const east = -new Date(year, month - 1, day, hour, minute).getTimezoneOffset();
    const offset = `${east < 0 ? "-" : "+"}${two(Math.floor(Math.abs(east) / 60))}:${two(Math.abs(east) % 60)}`;
    return `${year}-${two(month)}-${two(day)}T${two(hour)}:${two(minute)}:${two(second)}${fraction}${offset}`;
  };

  for (const field of fields) {
    field.closest("label").querySelector(".zone").textContent = Intl.DateTimeFormat().resolvedOptions().timeZone;
    if (!field.dataset.at) continue;
    const at = new Date(field.dataset.at);
    const clock = [at.getHours(), at.getMinutes(), ...(at.getSeconds() ? [at.getSeconds()] : [])];
    field.defaultValue = `${at.getFullYear()}-${two(at.getMonth() + 1)}-${two(at.getDate())} ${clock.map(two).join(":")}`;
  }
  fields[0].form.addEventListener("formdata", ({ formData }) => {
    for (const field of fields) formData.set(field.name, withOffset(field.value));
    for (const [name, value] of [...formData]) if (!value || name === "timezone") formData.delete(name);
  });
}
