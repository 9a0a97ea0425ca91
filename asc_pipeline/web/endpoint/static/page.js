// Sends the form's audio file to POST /predict, and shows the response as text.

const responseView = document.getElementById("response");

async function sendPrediction(event) {
  event.preventDefault();
  const [audioFile] = document.getElementById("audio").files;
  const token = document.getElementById("token").value.trim();
  const query = new URLSearchParams(document.getElementById("query").value);
  if (!query.has("name")) query.set("name", audioFile.name);
  responseView.textContent = "Waiting for the response…";
  try {
    const response = await fetch(`predict?${query}`, {
      method: "POST",
      headers: { Authorization: `Bearer ${token}` },
      body: audioFile,
    });
    const body = JSON.stringify(await response.json(), null, 2);
    responseView.textContent = `${response.status} ${response.statusText}\n${body}`;
  } catch (error) {
    responseView.textContent = `The request failed: ${error.message}`;
  }
}

document.querySelector("form").addEventListener("submit", sendPrediction);
